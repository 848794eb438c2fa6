"""The runs on disk: ours, the original GPUAlert's, and those whose wrapper died."""

from gpualert.history.folders import Entry, NoSuchRun, entries, find

__all__ = ["Entry", "NoSuchRun", "entries", "find"]
