"""Which node reports a step whose nodes share no folder.

All that they share is the job's record, so they agree through its comment. Slurm has no
compare-and-swap; this is Fischer's mutual exclusion: see no mark, write yours, wait longer than a
rival needs between its look and its write, and look again. Whoever wrote last has won.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpualert.record import Run, Slurm
from gpualert.slurm import queries
from gpualert.slurm.queries import INSIDE_SECONDS, NoAnswer
from gpualert.slurm.tasks import Step

_STAGGER = 2.0
"""Nodes spread their first look over this long, so that most find a mark and write none."""
_SETTLE = 1.5
_ECHO_DELAY = _STAGGER + 2
_WINNER_SECONDS = 20.0
_SENT = "sent"


@contextmanager
def turn(run: Run, step: Step, stopped_by_slurm: bool) -> Iterator[bool]:
    """Whether this node is to send. The others stay until the block has ended on the winner.

    They stay to take over if it dies, and because their exit can make srun kill it.
    """
    slurm = run["slurm"]
    assert slurm
    if step.is_whole or os.environ.get("SLURM_STEP_NUM_NODES") == "1":
        yield True
        return
    verdict = run["verdict"]
    first_hand = bool(verdict and verdict["first_hand"] and verdict["cause"] != "cancelled")
    try:
        if run["status"] == "succeeded":
            time.sleep(_ECHO_DELAY + _STAGGER)
            won = 0 in step.runs and _read_mark(slurm)[1] is None
        elif stopped_by_slurm:  # Every node has the same news, and the record is now read-only.
            won = 0 in step.runs and _read_mark(slurm)[1] is None
        else:
            won = _contend(slurm, min(step.runs) / step.size, first_hand)
    except NoAnswer:
        blames_itself = first_hand and run["status"] != "succeeded" and not stopped_by_slurm
        yield 0 in step.runs or blames_itself
        return
    yield won
    if won and run["status"] != "succeeded" and not stopped_by_slurm:
        with suppress(NoAnswer):
            _write_mark(slurm, _read_mark(slurm)[0], _SENT)


def _contend(slurm: Slurm, place: float, first_hand: bool) -> bool:
    """`place` is from 0 to 1. A second round follows if the first one's winner never reports."""
    me, stale = f"task{slurm['task']}", None
    for _ in range(2):
        time.sleep(place * _STAGGER + (0 if first_hand else _ECHO_DELAY))
        comment, holder = _read_mark(slurm)
        if holder in (None, stale):
            _write_mark(slurm, comment, me)
            time.sleep(_SETTLE)
            holder = _read_mark(slurm)[1]
            if holder in (me, None):  # None: the job has overwritten its comment.
                return True
        deadline = time.monotonic() + (0 if stale else _WINNER_SECONDS)
        # Another node has the job in hand, so a controller that falls silent changes nothing.
        with suppress(NoAnswer):
            while holder != _SENT and time.monotonic() < deadline:
                time.sleep(2)
                holder = _read_mark(slurm)[1]
            if holder != _SENT:
                stale, first_hand = holder, True
                continue
        break
    return False


def _prefix(slurm: Slurm) -> str:
    return f"gpualert:{slurm['step_id']}.{slurm['restarts']}:"


def _read_mark(slurm: Slurm) -> tuple[str, str | None]:
    """The comment without this step's mark, and who holds the mark."""
    comment = queries.read_field(slurm["job_id"], "%k")
    mark = re.compile(rf" ?{re.escape(_prefix(slurm))}(\w+)")
    found = mark.search(comment)
    # Marks of finished steps go, or a script with many steps would outgrow the comment.
    rest = re.sub(rf" ?gpualert:[0-9.]+:{_SENT}", "", mark.sub("", comment))
    return rest, found[1] if found else None


def _write_mark(slurm: Slurm, comment: str, holder: str) -> None:
    marked = f"{comment} {_prefix(slurm)}{holder}".lstrip()
    job = f"JobId={queries.own_id(slurm)}"
    queries.ask("scontrol", "update", job, f"Comment={marked}", seconds=INSIDE_SECONDS)
