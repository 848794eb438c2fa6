"""Notifications that a dead wrapper still owes.

Each run that is to notify has a link in `<home>/running/` until its last event is spooled, so
the search costs nothing however long the history is. A link goes only after its notification is
spooled, and the outbox sends a key once: a crash loses nothing, and two sweeps send one message.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from gpualert import paths
from gpualert.config import Config
from gpualert.events import console, telling
from gpualert.events.story import Story, ending_key, step_name
from gpualert.history import liveness
from gpualert.history.folders import steps_folder
from gpualert.history.records import Unreadable, read_notes, read_record, write_record
from gpualert.record import Run

_SECONDS_AFTER_A_RUN = 5.0
"""A job's exit waits for the sweep, so it takes up no further run after this long."""


def report_lost(config: Config) -> int:
    """Send every notification that is owed, and return how many there were."""
    return sweep(config, beside=None)


def sweep(config: Config, beside: Run | None) -> int:
    """Report owed runs other than `beside`, the run on whose time this happens."""
    deadline = time.monotonic() + (_SECONDS_AFTER_A_RUN if beside else float("inf"))
    reported = 0
    for group in [] if config.dry_run else _linked_runs(beside):
        if time.monotonic() > deadline:
            break
        with console.surviving(f"report the lost run {group[0]['id']}"):
            if all(liveness.probe(run) != "alive" for run in group):
                reported += _settle(group, config)
    return reported


def count(run: Run, config: Config) -> None:
    if config.monitor.prometheus_file:
        from gpualert.events.prometheus import count_run

        with console.surviving(f"update {config.monitor.prometheus_file}"):
            count_run(config.monitor.prometheus_file, run)


def _linked_runs(beside: Run | None) -> list[list[Run]]:
    """The runs that have a link, the tasks of one Slurm step together."""
    running = paths.home() / "running"
    try:
        names = sorted(os.listdir(running))
    except OSError:
        return []
    groups: dict[str, list[Run]] = {}
    for name in names:
        if beside and name == beside["id"]:
            continue
        try:
            run = read_record(os.path.realpath(running / name))
        except FileNotFoundError:
            _forget_if_deleted(running / name)
        except Unreadable as problem:
            if not beside:
                console.note(f"cannot tell whether run {name} was reported: {problem}")
        else:
            groups.setdefault(step_name(run) or name, []).append({**run, "id": name})
    if beside:
        groups.pop(step_name(beside) or "", None)
    return list(groups.values())


def _forget_if_deleted(link: Path) -> None:
    """Drop the link of a folder that was deleted, but not of one on another node's own disk."""
    with suppress(OSError):
        folder = Path(os.path.realpath(link))
        if not folder.exists() and folder.is_relative_to(os.path.realpath(paths.home())):
            link.unlink()


def _settle(group: list[Run], config: Config) -> bool:
    """Report a dead run or step unless its owner has heard of it; True if it was reported."""
    first = next((run for run in group if run["status"] == "running"), group[0])
    run = liveness.presume_ended(first) if first["status"] == "running" else first
    story = Story("", run, "lost" if run["status"] == "lost" else "finished")
    told = read_notes(run["folder"]).get("told")
    known = bool(told and told["status"] == run["status"])
    steps = steps_folder(config)
    if step := step_name(run):
        known = known or any(
            (steps / step / f"sent.{end}").exists() for end in ("failure", "success")
        )
        if known and not any(read_notes(task["folder"]).get("told") for task in group):
            _unlink(group)  # The step's sender lived to count it.
            return False
    # Taken before Slurm can change the status: every sweep must arrive at the same key.
    story = story._replace(key=ending_key(run) + ("-update" if told else ""))
    if run["status"] == "lost":
        with console.surviving("read a lost run's log"):
            story = _with_last_words(story)
    if run["slurm"] and not known:
        from gpualert.slurm import inside

        with console.surviving("ask Slurm about a lost run"):
            story = inside.look_back(story, str(steps / step) if step else None)
    if step:
        story = story._replace(key=ending_key(story.run))

    def release() -> None:
        if _unlink(group) and not run["options"]["dry_run"]:
            count(story.run, config)
            if story.run["id"] == first["id"] and liveness.probe(first) == "dead":
                with suppress(OSError):
                    write_record(story.run)

    wanted = run["options"]["notify"] and not run["options"]["dry_run"]
    if known or not wanted or telling.muted_by(story, config):
        release()
        return False
    if not telling.will_send(story, config):
        return False
    console.note(f"run {run['id']} ended without a notification; reporting it now")
    if telling.tell(story, config, on_spooled=release):
        release()
    return True


def _with_last_words(story: Story) -> Story:
    from gpualert.diagnosis import diagnose

    verdict = diagnose([f"{story.run['folder']}/combined.log"])
    if verdict["cause"] in ("none", "unknown"):
        return story
    return story._replace(run={**story.run, "verdict": verdict})


def _unlink(group: list[Run]) -> bool:
    """Remove the group's links. Of several sweeps, True for the one that removed the first."""
    removed = []
    for run in group:
        with suppress(OSError):
            os.unlink(paths.home() / "running" / run["id"])
            removed.append(run)
    return removed[:1] == group[:1]
