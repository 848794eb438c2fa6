"""How durations, sizes, names and a job's own text are written for people."""

import os
import re
import shlex
from collections.abc import Sequence

from gpualert.record import Run

ESCAPE_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
# Controls, and the Unicode marks that reorder the text around them.
_CONTROL = "[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"

_LAUNCHERS = frozenset(
    {"accelerate", "apptainer", "colossalai", "composer", "conda", "deepspeed", "docker", "env"}
    | {"fabric", "horovodrun", "ionice", "mamba", "micromamba", "mpiexec", "mpirun", "ncu", "nice"}
    | {"nohup", "nsys", "numactl", "pdm", "pipenv", "pixi", "podman", "poetry", "singularity"}
    | {"srun", "stdbuf", "taskset", "time", "timeout", "torchrun", "uv", "xvfb-run"}
)
_LAUNCHER_MODULES = ("torch.distributed.", "accelerate.", "deepspeed", "cProfile", "pdb", "mpi4py")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish"})
_INTERPRETERS = _SHELLS | {"python", "pypy", "ipython", "julia", "Rscript", "node", "perl"}
_SCRIPTS = (".py", ".sh", ".bash", ".sbatch", ".slurm", ".jl", ".R", ".ipynb")


def printable(text: str) -> str:
    """One line without escape sequences, control characters or undecodable bytes."""
    if text.isprintable():
        return text
    text = " ".join(re.sub(ESCAPE_SEQUENCE, "", text).splitlines()).expandtabs(4)
    return re.sub(_CONTROL, "", text).encode(errors="replace").decode()


def screen_lines(output: str) -> list[str]:
    """The lines as a terminal leaves them: of a redrawn progress bar, only the last state."""
    lines = []
    for line in output.rstrip().split("\n") if output.strip() else ():
        states = (printable(state).rstrip() for state in reversed(line.split("\r")))
        lines.append(next(filter(None, states), ""))
    return lines


def clip(text: str, width: int) -> str:
    """At most `width` characters. Mask secrets first: half a token is no longer recognised."""
    return text if len(text) <= width else text[: width - 1] + "…"


def duration(seconds: float) -> str:
    """Such as "0.4s", "42s", "3m05s", "2h14m" or "3d4h"."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h" if hours else f"{days}d"
    if hours:
        return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    return f"{rest}s"


def size(count: float) -> str:
    """Bytes in decimal units, as mail limits are stated: "512 B", "1.2 GB"."""
    if count < 1000:
        return f"{count:.0f} B"
    for unit in ("kB", "MB", "GB", "TB", "PB"):  # noqa: B007
        count /= 1000
        if count < 999.5:
            break
    return (
        f"{count:.1f}".removesuffix(".0") + f" {unit}" if count < 99.95 else f"{count:.0f} {unit}"
    )


def memory(count: float) -> str:
    """Bytes in binary units, as Slurm and nvidia-smi state memory: "512 MiB", "79.6 GiB"."""
    if count < 2**30:
        return f"{count / 2**20:.0f} MiB"
    return f"{count / 2**30:.1f}".removesuffix(".0") + " GiB"


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def job_name(run: Run) -> str:
    """`--name`, else the script or module behind launchers such as torchrun and `python -m`."""
    return printable(run["name"] or _find_program(run["command"]) or "job")


def _find_program(command: Sequence[str]) -> str:
    if not command:
        return ""
    program = os.path.basename(command[0])
    family = program.rstrip("0123456789.")
    if family not in _INTERPRETERS and program not in _LAUNCHERS:
        return program
    for index, word in enumerate(command[1:], 1):
        rest = command[index + 1 :]
        if family in _SHELLS and word.startswith("-") and word.endswith("c") and rest:
            return _find_in_shell_line(rest[0]) or program
        if family in _INTERPRETERS and word == "-c":
            return program
        if word in ("-m", "--module") and rest and program not in ("srun", "docker", "podman"):
            if rest[0].startswith(_LAUNCHER_MODULES):
                return _find_program(["torchrun", *rest[1:]]).replace("torchrun", rest[0])
            return next((word for word in rest if not word.startswith("-")), program)
        name = os.path.basename(word)
        if word.startswith("-") or "=" in word:
            continue
        if name.rstrip("0123456789.") in _INTERPRETERS or name in _LAUNCHERS:
            return _find_program(command[index:])
        if name.endswith(_SCRIPTS) or word.startswith("./"):
            return name
        # Which of a launcher's options take a value is unknown, so only sure cases count.
        after_option = command[index - 1].startswith("-") and "=" not in command[index - 1]
        if program in ("env", "nohup", "srun", "mpirun", "mpiexec", "time") and not after_option:
            return name
    return program


def _find_in_shell_line(line: str) -> str:
    """The last script that a `sh -c` line starts, if it starts any."""
    try:
        commands = [shlex.split(part) for part in re.split(r"&&|[;|\n]", line[:4000])]
    except ValueError:
        return ""
    for words in reversed(commands):
        while words and ("=" in words[0] or words[0] == "exec"):
            del words[0]
        if words and "." in (name := _find_program(words)).strip("."):
            return name
    return ""
