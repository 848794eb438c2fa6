"""The paper's overhead experiment, on whole processes. `make bench` has the full table.

pytest bench/test_start.py
"""

import os
import sys

import pytest

from harness import peers
from harness.fixtures import home, original  # noqa: F401
from harness.measure import Entrant, run_once

JOBS = {"true": "true", "python": f"{sys.executable} -c pass"}


@pytest.mark.parametrize("way", ["bare", "sh with tee", "binary", "pip", "original"])
@pytest.mark.parametrize("job", JOBS)
def test_whole_process(benchmark, original, job, way):
    commands = {"binary": peers.BINARY, "pip": peers.PIP, "original": original}
    argv = JOBS[job].split()
    if way == "sh with tee":
        argv = ["sh", "-c", f"{JOBS[job]} 2>&1 | tee log"]
    elif way in commands:
        if not commands[way].exists():
            pytest.skip("run `make binary` first")
        argv = peers.without_mail(commands[way], *argv)
    benchmark.group = f"wrapping {job}"
    entrant = Entrant(way, argv, dict(os.environ))
    benchmark.pedantic(run_once, [entrant], rounds=30, warmup_rounds=2)
