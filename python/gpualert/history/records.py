"""Reading and writing `run.json`, and the notes that the front end keeps beside it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, cast

from gpualert.record import FORMAT, Reply, Run, Status, VerdictJson


def _is_time(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e11


def _has(value: Any, keys: frozenset[str]) -> bool:
    return isinstance(value, dict) and value.keys() >= keys


# Spelled out: a key that a later release adds to these types must not condemn older records.
_OPTIONS = frozenset({"email_to", "dry_run", "notify", "quiet"})
_VERDICT = frozenset({"cause", "title", "evidence", "advice"})
_SLURM = frozenset({"job_id", "array_id", "step_id", "tasks", "restarts"})
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "status": lambda value: isinstance(value, str),
    "host": lambda value: isinstance(value, str),
    "pid": lambda value: isinstance(value, int),
    "started": _is_time,
    "ended": lambda value: value is None or _is_time(value),
    "command": lambda value: isinstance(value, list) and set(map(type, value)) <= {str},
    "options": lambda value: _has(value, _OPTIONS),
    "verdict": lambda value: value is None or _has(value, _VERDICT),
    "slurm": lambda value: value is None or _has(value, _SLURM),
}


class Unreadable(Exception):
    """A record that this release cannot use. `kind` is "damaged" or "newer"."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class Notes(TypedDict, total=False):
    """`notes.json`: what the front end learned that has no place in the core's record."""

    format: int
    told: Reply
    """The outcome reported while the job was being stopped; SIGKILL may end the wrapper next."""
    told_at: float
    step_outcome: Reply
    step_runs: list[str]
    """Both in the run that a Slurm step's report is about: its outcome, and every task's run."""
    sections: list[tuple[str, list[str]]]
    headline: str | None
    logs: list[str] | None


def blank_run(run_id: str, command: list[str], started: float, status: Status) -> Run:
    """A record for a run that the core did not supervise."""
    return {
        "format": FORMAT,
        "id": run_id,
        "folder": None,
        "name": None,
        "command": command,
        "cwd": "",
        "host": "",
        "user": "",
        "boot_id": None,
        "pid_namespace": None,
        "pid": 0,
        "started": started,
        "ended": None,
        "status": status,
        "exit_code": None,
        "signal": None,
        "signals_received": [],
        "options": {
            "attach": [],
            "email_to": [],
            "dry_run": False,
            "notify": True,
            "verbose": False,
            "quiet": False,
            "timeout": None,
        },
        "verdict": None,
        "output_bytes": 0,
        "gap": None,
        "warnings": [],
        "usage": None,
        "host_evidence": None,
        "gpu": None,
        "alerts": [],
        "attempts": [],
        "slurm": None,
    }


def cause_of(run: Run) -> str:
    verdict: VerdictJson | None = run["verdict"]
    if verdict:
        return verdict["cause"]
    return "none" if run["status"] in ("succeeded", "running") else "unknown"


def outcome_of(run: Run) -> Reply:
    return {"status": run["status"], "verdict": run["verdict"], "slurm": run["slurm"]}


def as_told(run: Run, told: Reply | None) -> Run:
    """The run with the outcome that its owner was told."""
    if told is None:
        return run
    return {**run, "status": told["status"], "verdict": told["verdict"], "slurm": told["slurm"]}


def read_record(folder: str) -> Run:
    """The folder's `run.json` as stored. Raises `Unreadable`, or `FileNotFoundError`."""
    path = f"{folder}/run.json"
    try:
        with open(path, "rb") as file:
            stored: Any = json.loads(file.read())
    except FileNotFoundError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise Unreadable("damaged", f"cannot read {path}: {error}") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise Unreadable("damaged", f"{path} is not a run record")
    if stored["format"] > FORMAT:
        raise Unreadable("newer", f"{path} was written by a newer gpualert; upgrade to read it")
    for key, is_usable in _CHECKS.items():
        if key not in stored or not is_usable(stored[key]):
            raise Unreadable("damaged", f"{path} has no usable {key!r}")
    blank = blank_run(os.path.basename(folder), [], 0, "running")
    # The folder may have been moved or mounted elsewhere since the record was written.
    return cast(Run, {**blank, **stored, "folder": folder})


def read_notes(folder: str | None) -> Notes:
    try:
        notes = json.loads(Path(folder, "notes.json").read_bytes()) if folder else {}
    except (OSError, ValueError):
        return {}
    return cast(Notes, notes) if isinstance(notes, dict) else {}


def add_notes(folder: str, notes: Notes) -> None:
    merged = {**read_notes(folder), **notes, "format": FORMAT}
    replace_file(Path(folder, "notes.json"), json.dumps(merged))


def create_folder(run: Run, log_dir: Path, logs: list[str]) -> None:
    """Give a run that was not wrapped a folder, in which `combined.log` links to its output."""
    log_dir.parent.mkdir(0o700, parents=True, exist_ok=True)
    log_dir.mkdir(0o700, exist_ok=True)
    folder = log_dir.absolute() / run["id"]
    folder.mkdir(0o700)
    run["folder"] = str(folder)
    write_record(run)
    if logs:
        source = run["verdict"] and run["verdict"]["source"]
        (folder / "combined.log").symlink_to(source or logs[0])


def write_record(run: Run) -> None:
    """Store a record. Only for a run without a living wrapper, which would overwrite it."""
    if run["folder"]:
        replace_file(Path(run["folder"], "run.json"), json.dumps(run))


def replace_file(path: Path, content: str, mode: int = 0o600) -> None:
    """Write `path` so that a reader sees the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
