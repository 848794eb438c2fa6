"""Times whole process trees, from spawn to exit."""

import os
import random
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Sample:
    wall: float
    cpu: float
    """Of the process and every descendant that was waited for."""


@dataclass
class Entrant:
    name: str
    argv: list
    env: dict = field(default_factory=dict)
    output: str = os.devnull


def scratch_environment(home):
    """A user with no settings. No Python variable of ours may speed up or slow down a peer."""
    home.mkdir(parents=True, exist_ok=True)
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "USER") if name in os.environ}
    return {**kept, "HOME": str(home), "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}


def run_once(entrant):
    argv = [str(word) for word in entrant.argv]
    program = shutil.which(argv[0])
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, entrant.output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    began = time.perf_counter()
    pid = os.posix_spawn(program, argv, entrant.env, file_actions=streams)
    _, status, used = os.wait4(pid, 0)
    wall = time.perf_counter() - began
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), argv)
    return Sample(wall, used.ru_utime + used.ru_stime)


def race(entrants, rounds, between=lambda entrant: None, warm_up=True):
    """The median of each entrant. They take turns in a shuffled order, so that whatever else
    the machine does falls on all alike. `between` runs after each, untimed."""
    samples = {entrant.name: [] for entrant in entrants}
    order = random.Random(0)
    for _ in range(rounds + warm_up):
        for entrant in order.sample(entrants, len(entrants)):
            samples[entrant.name].append(run_once(entrant))
            between(entrant)
    return {
        name: Sample(
            statistics.median(sample.wall for sample in taken[warm_up:]),
            statistics.median(sample.cpu for sample in taken[warm_up:]),
        )
        for name, taken in samples.items()
    }


def peak_memory(entrant):
    """Bytes: the wrapper's peak resident set, and the private pages of its witness process."""
    argv = [str(word) for word in entrant.argv]
    peak = 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=entrant.env, **quiet) as wrapper:
        while wrapper.poll() is None:
            peak = max(peak, _memory_now(wrapper.pid))
            time.sleep(0.02)
    if wrapper.returncode or not peak:
        raise subprocess.CalledProcessError(wrapper.returncode, argv)
    return peak


def _memory_now(pid):
    def kib(pid, file, key):
        return int(Path(f"/proc/{pid}/{file}").read_text().split(key)[1].split()[0])

    found = subprocess.run(["pgrep", "-P", str(pid), "-f", r"^\(witness\)"], capture_output=True)
    try:
        witnesses = [kib(int(w), "smaps_rollup", "Private_Dirty:") for w in found.stdout.split()]
        return 1024 * (kib(pid, "status", "VmHWM:") + sum(witnesses))
    except (OSError, IndexError):  # It has just ended.
        return 0
