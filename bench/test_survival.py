"""How much of a job's output is on disk after a bad ending, beside a shell redirect and nohup.

    pytest bench/test_survival.py

The job prints 100 lines without flushing, as most do. Python holds them in a buffer when its
output is a file, and that is what a redirect loses; so it is also measured with `python -u`.
"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.fixtures import home, original  # noqa: F401
from support.command import GPUALERT, wait_until

LINES, ROUNDS = 100, 10
ENDINGS = {
    "exception": "raise ValueError('bad batch')",
    "segfault": "import ctypes; ctypes.string_at(0)",
    "SIGKILL": "os.kill(os.getpid(), 9)",
    "SIGKILL to the whole group": "open('printed', 'w'); time.sleep(60)",
    "failed exec": None,
}
WAYS = {
    "gpualert": "exec {ours} run --no-notify -- {job}",
    "original": "exec {original} run --no-notify -- {job}",
    "redirect": "{job} > job.log 2>&1",
    "redirect, unbuffered": "PYTHONUNBUFFERED=1 {job} > job.log 2>&1",
    "nohup": "nohup {job} > job.log 2>&1",
}


def take_log(home):
    """The text of the one run's logs, which are then removed."""
    logs = [*home.glob("logs/*/*.log"), *Path().glob("job.log")]
    text = "".join(log.read_text() for log in logs)
    for log in logs:
        log.unlink()
    return text


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("ending", ENDINGS)
def test_survival(benchmark, report, home, original, ending, way):
    source = f"import os, time\nfor n in range({LINES}): print('step', n)\n{ENDINGS[ending]}"
    Path("train.py").write_text(source)
    job = shlex.join([sys.executable, "train.py"] if ENDINGS[ending] else ["./absent"])
    script = WAYS[way].format(ours=shlex.quote(GPUALERT), original=original, job=job)
    whole = []

    def run():
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["sh", "-c", script], start_new_session=True, **quiet) as shell:
            if "group" in ending:
                wait_until(Path("printed").exists)
                os.killpg(shell.pid, signal.SIGKILL)
                Path("printed").unlink()
        text = take_log(home)
        if ENDINGS[ending]:
            whole.append(all(f"step {n}\n" in text for n in range(LINES)))
        else:
            whole.append("absent" in text and ("No such file" in text or "not found" in text))

    benchmark.group = f"survival: {ending}"
    benchmark.pedantic(run, rounds=ROUNDS)
    report(whole_logs=f"{sum(whole)}/{len(whole)}")
    # Killed along with the job, any relay loses what is in its pipe at that instant.
    if way == "gpualert" and "group" not in ending:
        assert all(whole)
