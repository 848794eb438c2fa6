"""Which files a pattern such as `*.csv`, `checkpoints/*.pt` or `/scratch/run/plots/` means."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple


class Pattern(NamedTuple):
    """Matches at any depth under `root`, in any letter case."""

    written: str
    explicit: bool
    """Given with `-a`: `scan_depth` does not bind it, and its files are attached first."""
    root: str
    folders: tuple[str, ...]
    """These must be among a file's folders in this order, though not next to each other."""
    name: str
    start: str
    """The path up to the first wildcard, which can be looked up without a search."""

    def name_in(self, folder: str) -> str | None:
        """The glob that files in `folder` must match; None if none of them can."""
        if not is_inside(folder, self.root):
            return None
        if not self.folders and is_glob(self.name):
            return self.name
        parts = iter(folder[len(self.root) :].lower().split("/")[1:])
        for wanted in self.folders:
            if not any(fnmatchcase(part, wanted) for part in parts):
                return None
        # A plain name may be a folder's, and then stands for all that is in it.
        return "*" if not is_glob(self.name) and self.name in parts else self.name

    def names_folder(self, name: str) -> bool:
        """Whether it spells out a folder that is otherwise passed over, such as `.hydra`."""
        return name.lower() in (*self.folders, self.name)


def parse_pattern(written: str, cwd: str, explicit: bool) -> Pattern:
    path = os.path.normpath(os.path.join(cwd, os.path.expanduser(written)))
    root = cwd.rstrip("/") if is_inside(path, cwd) else ""
    parts = path[len(root) :].split("/")[1:]
    plain = list(takewhile(lambda part: not is_glob(part), parts))
    start = "/".join([root, *plain]) or "/"
    if not is_inside(path, cwd):
        root, parts = start.rstrip("/"), parts[len(plain) :]
    if not parts or (written.endswith("/") and is_glob(parts[-1])):
        parts.append("*")
    *folders, name = (part.lower() for part in parts)
    return Pattern(written, explicit, root, tuple(f for f in folders if f != "**"), name, start)


class NameFilter:
    """Tests a lower-case file name against many globs. A dot file must be asked for as one."""

    def __init__(self, globs: Sequence[str]) -> None:
        simple = {glob for glob in globs if glob.startswith("*") and not is_glob(glob[1:])}
        self._endings = tuple(glob[1:] for glob in simple)
        self._others = [glob for glob in globs if glob not in simple]

    def matches(self, name: str) -> bool:
        if name.startswith("."):
            return any(fnmatchcase(name, glob) for glob in self._others if glob.startswith("."))
        return name.endswith(self._endings) or any(fnmatchcase(name, g) for g in self._others)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
