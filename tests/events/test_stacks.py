"""Python stacks in a stall alert."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.runs import make_alert, write_run

WAITER = """
import sys, time
def wait_at_barrier(): print(flush=True); time.sleep(600)
def load_shard(): print(flush=True); time.sleep(600)
globals()[sys.argv[1]]()
"""


@pytest.fixture
def stalled_ranks():
    ranks = [
        subprocess.Popen([sys.executable, "-c", WAITER, place], stdout=subprocess.PIPE)
        for place in ("wait_at_barrier", "wait_at_barrier", "load_shard")
    ]
    for rank in ranks:
        rank.stdout.readline()
    yield [rank.pid for rank in ranks]
    for rank in ranks:
        rank.kill()
        rank.communicate()


@pytest.fixture
def alert_text(home, mail_server, send_event):
    def raise_alert(pids, path):
        alert = make_alert(python_pids=pids)
        send_event(write_run(home, "running"), "alert", {"env": {"PATH": path}}, alert=alert)
        return mail_server.only().text_plain[0]

    return raise_alert


def test_equal_stacks_are_shown_once_and_the_odd_one_first(stalled_ranks, alert_text):
    beside = os.path.dirname(sys.executable)
    program = shutil.which("py-spy", path=f"{beside}:{os.environ['PATH']}")
    look = [program, "dump", "--pid", str(stalled_ranks[0])]
    if not program or subprocess.run(look, capture_output=True).returncode:
        pytest.skip("needs py-spy, and the right to look into other processes")
    body = alert_text(stalled_ranks, os.path.dirname(program))
    first, second, odd = stalled_ranks
    assert body.index(f"process {odd}") < body.index("load_shard")
    assert body.index("load_shard") < body.index(f"processes {first}, {second}")
    assert body.count("wait_at_barrier") == 1


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "pip install py-spy"),
        ("exec /bin/sleep 600", "no answer"),
        ("echo Permission Denied >&2; exit 1", "ptrace_scope"),
    ],
)
def test_the_alert_goes_out_whatever_py_spy_does(alert_text, tmp_path, script, said):
    if script:
        Path(tmp_path, "py-spy").write_text(f"#!/bin/sh\n{script}\n")
        Path(tmp_path, "py-spy").chmod(0o755)
    assert said in alert_text([os.getpid()], str(tmp_path))
