"""Every injected fault through the real command, while the mail server is unreachable.

    TEST_TORCH_PYTHON=/path/to/python pytest bench/test_faults.py

Each must keep its exit status, get the right cause, and leave its mail in the outbox.
"""

import json
import subprocess
import time
from pathlib import Path

import pytest

from harness.faults import FAULTS, Fault
from harness.fixtures import home  # noqa: F401
from support.cgroup import cgroup  # noqa: F401
from support.command import GPUALERT, gpualert, records
from support.mail import MailServer

# Where the real fault cannot be had, a program raises the framework's own message. With these,
# the exit status is checked for all of the paper's 15 classes on any machine.
STAGED = {
    f"staged {cause}": Fault(cause, f"raise RuntimeError({message!r})")
    for cause, message in {
        "cuda_oom": "CUDA out of memory. Tried to allocate 2.00 GiB",
        "cuda_runtime": "CUDA error: an illegal memory access was encountered",
        "device_mismatch": "Expected all tensors to be on the same device",
        "nccl": "NCCL error: remote process exited or there was a network error",
    }.items()
}


@pytest.mark.benchmark(group="faults")
@pytest.mark.parametrize("name", FAULTS | STAGED)
def test_status_and_cause_with_the_server_down(benchmark, request, home, tmp_path, name):
    fault = (FAULTS | STAGED)[name]
    if not fault.is_possible():
        pytest.skip(f"needs {fault.needs}")
    enter = request.getfixturevalue("cgroup") if fault.needs == "cgroup" else None
    unstarted = MailServer(tmp_path)
    unstarted.configure(home)
    command = ["run", *fault.flags, "--", *fault.write()]

    done = benchmark.pedantic(lambda: gpualert(*command, preexec_fn=enter), rounds=1)
    [run] = records(home)
    assert (done.returncode, run["verdict"]["cause"]) == (fault.status, fault.cause), done.stderr
    waiting = [json.loads(line) for line in gpualert("outbox", "--json").stdout.splitlines()]
    assert f"{run['id']}-finished" in [entry["id"] for entry in waiting]


LIVE = """
    for step in range(21, 10**6):
        if step == 25:
            open("began", "w").write(str(time.time()))
            {fault}
        print(f"step {{step}} loss {{loss if step >= 25 else 0.1}}", flush=True)
        time.sleep({pause})
"""


@pytest.mark.benchmark(group="alerts")
@pytest.mark.parametrize(
    ("word", "fault", "pause"),
    [
        pytest.param("DIVERGING", "loss = float('nan')", 0.01, id="NaN, 100 lines a second"),
        pytest.param("DIVERGING", "loss = float('nan')", 0.1, id="NaN, 10 lines a second"),
        pytest.param("DIVERGING", "loss = float('nan')", 1, id="NaN, a line a second"),
        pytest.param("STALLED", "time.sleep(600)", 0.1, id="a hang, with --stall 3s"),
    ],
)
def test_delay_from_a_fault_to_its_alert(benchmark, report, home, tmp_path, word, fault, pause):
    job = Fault("", LIVE.format(fault=fault, pause=pause)).write()
    with MailServer(tmp_path) as server:
        server.configure(home)
        command = [GPUALERT, "run", "-q", "--stall=3s", "--", *job]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as wrapper:
            try:
                [mail] = benchmark.pedantic(server.wait_for, rounds=1)
                delay = time.time() - float(Path("began").read_text())
            finally:
                wrapper.kill()
    assert word in mail.subject
    report(seconds_until_the_mail_arrived=round(delay, 2))
