"""Finding the files that Slurm wrote a job's output to."""

import glob
import os
import re
import shlex
import stat
import time
from typing import BinaryIO, NamedTuple

from gpualert.record import VerdictJson
from gpualert.slurm.jobs import Job

_MOST_FILES = 64
_OUTPUT_OPTION = re.compile(r"(?:-([oe])|--(o)ut(?:put)?|--(e)rr(?:or)?)=?(.*)", re.DOTALL)


class Excerpt(NamedTuple):
    data: bytes
    numbered: bool
    """Whether its line numbers are the file's."""


def find_outputs(job: Job) -> list[str]:
    """The existing files for the job's stdout and stderr, each once."""
    found = [path for pattern in output_patterns(job) for path in _match(pattern, job)]
    return list(dict.fromkeys(found))[:_MOST_FILES]


def output_patterns(job: Job) -> list[str]:
    """Where the output should be, with Slurm's `%` patterns."""
    if not job.batch:  # srun writes to its terminal, whatever squeue shows.
        return []
    streams = {"o": job.stdout, "e": job.stderr} if job.stdout else _read_submission(job)
    default = "slurm-%A_%a.out" if job.array else "slurm-%j.out"
    # squeue shows the default name of a plain job for array tasks too.
    plain_default = os.path.join(job.directory, f"slurm-{job.number}.out")
    patterns = [streams.get("o") or default, streams.get("e")]
    return list(
        dict.fromkeys(
            default if pattern == plain_default and not os.path.exists(pattern) else pattern
            for pattern in patterns
            if pattern and pattern != "/dev/null"
        )
    )


def read_end(path: str, size: int = 1 << 16) -> str:
    """The last bytes of a file; empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""


def read_excerpt(file: BinaryIO, job: Job, limit: int = 32 << 20) -> Excerpt:
    """What the job's last attempt wrote; of more than `limit` bytes, the end."""
    start = max(0, os.fstat(file.fileno()).st_size - limit)
    file.seek(start)
    data = file.read(limit)
    if job.restarts and job.started:  # With --open-mode=append, earlier attempts come first.
        earlier = find_end_of_earlier_notices(data, job.started)
        data = b"\n" * data.count(b"\n", 0, earlier) + data[earlier:]
    return Excerpt(data, start == 0)


def find_end_of_earlier_notices(output: bytes, moment: float) -> int:
    """Where the last of Slurm's notices from before `moment` ends; 0 if there is none."""
    begin = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment)).encode()
    notices = re.finditer(rb"CANCELLED AT (\S+) .*", output)
    return max((notice.end() for notice in notices if notice[1] < begin), default=0)


def drop_line_numbers(verdict: VerdictJson) -> None:
    """For a verdict on the end of a log, whose numbers would not be the file's."""
    for line in filter(None, [verdict["evidence"], *verdict["context"], *verdict["echoes"]]):
        line["line"] = None


def find_script(job: Job) -> tuple[list[str], int] | None:
    """The submit line's words and the place of the batch script among them.

    Slurm stores the line without its quoting, so it is of use only where no word had spaces.
    """
    words = job.submit_line.split()
    if any(word.startswith("--wrap") for word in words):
        return None
    for place, word in enumerate(words[1:], 1):
        path = os.path.normpath(os.path.join(job.directory, word))
        if job.script:
            if f"{os.path.normpath(job.script)} ".startswith(f"{path} "):
                return words, place
        elif _read_head(path).startswith("#!"):
            return words, place
    return None


def _read_submission(job: Job) -> dict[str, str]:
    """`--output` and `--error` of a job that only an older accounting database remembers."""
    words = job.submit_line.split()[1:]
    if script := find_script(job):
        line, place = script
        words = []
        for directive in _read_head(os.path.join(job.directory, line[place])).splitlines():
            if directive.strip() and not directive.lstrip().startswith("#"):
                break
            if directive.startswith("#SBATCH"):
                try:
                    words += shlex.split(directive.removeprefix("#SBATCH"), comments=True)
                except ValueError:
                    continue
        words += line[1:place]
    streams = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--wrap"):
            break
        if option := _OUTPUT_OPTION.fullmatch(word):
            streams[option[1] or option[2] or option[3]] = option[4] or following
    return streams


def _read_head(path: str) -> str:
    try:
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                return file.read(1 << 16)
    except OSError:
        pass
    return ""


def _match(pattern: str, job: Job) -> list[str]:
    """Regular files for a pattern. The node's host name, which we cannot know, matches any."""
    known = {
        "%": "%",
        "A": job.array or job.number,
        "a": "4294967294" if job.task is None else str(job.task),
        "b": str((4294967294 if job.task is None else job.task) % 10),
        "j": job.number,
        "n": "0",
        "t": "0",
        "s": "batch",
        "u": job.user,
        "x": job.name,
    }

    def fill(found: re.Match[str]) -> str:
        width, letter = found.groups()
        if letter in "JN":  # %J is written with or without ".batch", by version.
            return "*" if letter == "N" else f"{job.number}*"
        value = known.get(letter, found[0])
        return glob.escape(value.zfill(min(int(width or 0), 10)) if letter in "Aabjnt" else value)

    if "\\" in pattern:
        wildcard = glob.escape(pattern.replace("\\", ""))
    else:
        wildcard = re.sub(r"%([0-9]{0,9})([%A-Za-z])", fill, glob.escape(pattern))
    matches = glob.glob(os.path.join(glob.escape(job.directory), wildcard))
    return sorted(path for path in matches if _was_written_by(job, path, "%N" in pattern))


def _was_written_by(job: Job, path: str, guessed: bool) -> bool:
    try:
        about = os.stat(path)
    except OSError:
        return False
    # A name without the job's id also matches what other nodes wrote for older jobs.
    stale = guessed and about.st_mtime < (job.started or 0) - 60
    return stat.S_ISREG(about.st_mode) and not stale
