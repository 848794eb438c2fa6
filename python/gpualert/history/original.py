"""The run folders of GPUAlert 0.1.x: no record, but a header and a footer in `combined.log`."""

import os
import re
import shlex
from datetime import datetime

from gpualert.history.records import Unreadable, blank_run
from gpualert.record import Run, Status

_EDGE = 8192
_STATUS: dict[str, Status] = {
    "success": "succeeded",
    "timeout": "timed_out",
    "interrupted": "cancelled",
}
_UNFINISHED_FOR = 24 * 3600
"""The original has no heartbeat, so a log without a footer counts as live for this long."""


def read_original(folder: str, now: float) -> Run:
    """The run in `folder`, without a verdict. Raises `Unreadable` if it is not the original's."""
    try:
        with open(f"{folder}/combined.log", "rb") as file:
            head = file.read(_EDGE).decode(errors="replace")
            about = os.fstat(file.fileno())
            file.seek(max(0, about.st_size - _EDGE))
            tail = file.read().decode(errors="replace")
    except OSError as error:
        raise Unreadable("damaged", f"{folder} has neither run.json nor a log") from error
    header = _read_fields(head.partition("\n====")[0])
    started = _parse_time(header.get("Started", ""))
    if not head.startswith("=== GPUAlert") or started is None:
        raise Unreadable("damaged", f"{folder} has no run.json")

    command = header.get("Command") or f"slurm job {header.get('Slurm Job ID', '')}"
    try:
        words = shlex.split(command)
    except ValueError:  # The original joins the arguments without quoting them.
        words = command.split()
    run = blank_run(os.path.basename(folder), words, started, "running")
    run.update({"folder": folder, "cwd": header.get("CWD", ""), "output_bytes": about.st_size})

    _, marker, rest = tail.rpartition("Job Complete ===\n")
    footer = _read_fields(rest) if marker else {}
    if "Status" in footer:
        run["status"] = _STATUS.get(footer["Status"].lower(), "failed")
        run["ended"] = _parse_time(footer.get("Ended", "")) or about.st_mtime
        if re.fullmatch(r"-?[0-9]{1,3}", code := footer.get("Exit code", "")):
            run["exit_code"] = _shell_status(run["status"], int(code))
    elif now - about.st_mtime > _UNFINISHED_FOR:
        run.update({"status": "lost", "ended": about.st_mtime})
    return run


def _shell_status(status: Status, code: int) -> int:
    if status == "timed_out":
        return 124
    if status == "cancelled":
        return 130
    return code if code >= 0 else 128 - code if code >= -64 else 1


def _read_fields(block: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in reversed(block.splitlines()))
    return {name.strip(): value.strip() for name, colon, value in pairs if colon}


def _parse_time(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None
