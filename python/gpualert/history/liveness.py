"""Whether a run's wrapper still lives, on this node or on another that shares the home."""

import os
import time
from functools import cache
from typing import Literal

from gpualert.history.records import as_told, read_notes
from gpualert.record import Run

Life = Literal["alive", "dead", "silent"]
"""`silent`: elsewhere and without a heartbeat, which is also how a suspended run looks."""

MISSED_BEATS = 35.0
"""The core beats every ten seconds."""
SILENT_AFTER = 600.0
"""Generous, for NFS attribute caches, clocks that differ and file servers that pause."""


def last_heartbeat(run: Run) -> float:
    try:
        return os.stat(f"{run['folder']}/run.json").st_mtime
    except OSError:
        return run["started"]


def probe(run: Run) -> Life:
    """What this node can tell of the run's wrapper. Slurm is asked about a quiet job's."""
    quiet_for = time.time() - last_heartbeat(run)
    same_host = run["host"].split(".")[0] == os.uname().nodename.split(".")[0]
    if same_host and run["boot_id"] == _boot_id() and _shares_our_pids(run):
        return "alive" if _is_wrapper(run["pid"], run["started"], quiet_for) else "dead"
    if quiet_for < MISSED_BEATS:
        return "alive"
    if same_host and run["boot_id"] != _boot_id():
        return "dead"
    if run["slurm"]:
        from gpualert.slurm.queries import is_still_running

        running = is_still_running(run["slurm"])
        if running is False:
            return "dead"
        if running == "suspended":
            return "alive"
    return "alive" if quiet_for < SILENT_AFTER else "silent"


def settle(run: Run) -> Run:
    """The run as it stands: one that says `running` but has no wrapper has ended."""
    if run["status"] != "running" or probe(run) == "alive":
        return run
    return presume_ended(run)


def presume_ended(run: Run) -> Run:
    """A `running` record without a wrapper: lost, unless it was killed as its last report said."""
    ended = run.copy()
    ended["status"] = "lost"
    ended["ended"] = last_seen = max(last_heartbeat(run), run["started"])
    notes = read_notes(run["folder"])
    if "told" in notes and last_seen - notes.get("told_at", 0) < SILENT_AFTER:
        ended = as_told(ended, notes["told"])
        ended["ended"] = max(last_seen, notes.get("told_at", 0))
    return ended


@cache
def _boot_id() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return None


def _shares_our_pids(run: Run) -> bool:
    """False for a container that has the host's name but process ids of its own."""
    theirs = run["pid_namespace"]
    try:
        return theirs is None or theirs == os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return True


def _is_wrapper(pid: int, started: float, quiet_for: float) -> bool:
    """Whether `pid` lives and is still the process that began the run; ids are reused."""
    if not 0 < pid < 2**31:
        return False
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
        with open("/proc/uptime") as file:
            booted = time.time() - float(file.read().split()[0])
    except OSError:
        return True
    born = booted + int(fields[18]) / os.sysconf("SC_CLK_TCK")
    # A step of the wall clock moves `born`, so a fresh heartbeat outranks it.
    return state != b"Z" and (quiet_for < MISSED_BEATS or born < started + 60)
