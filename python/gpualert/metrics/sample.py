"""Picks the lines of a log that are worth parsing, at a cost that its size does not change."""

import os
import re
from collections.abc import Callable
from typing import IO

from gpualert.redact import strip_escapes

WHOLE = 128 * 1024
"""A stretch up to this long is parsed line by line."""
_STRATA = 300
_STRATUM_READ = 96 * 1024
_LONGEST_LINE = 4000
# Validation figures are rare among the training lines, so they are looked for by name.
_KEYWORDS = (b"loss", b"loss", b"val_loss", b"val loss", b"val/loss", b"valid", b"test", b"acc")
_KEYWORDS_TOO = (b"epoch", b"%|", b"reward")

Read = Callable[[int, int], bytes]
"""Takes an offset and a length."""


def reader(source: IO[bytes] | bytes) -> tuple[Read, int]:
    """A way to read `source`, and its size."""
    if isinstance(source, bytes):
        return (lambda start, length: source[start : start + length]), len(source)
    descriptor = source.fileno()
    return (lambda start, length: os.pread(descriptor, length, start)), os.fstat(descriptor).st_size


def pick_lines(read: Read, start: int, end: int) -> dict[int, str]:
    """Lines by their offset: all of a short stretch, or the last few from each part of a long one.

    `start` is taken for the start of a line.
    """
    if end - start <= WHOLE:
        found = re.finditer(rb"[^\r\n]+", read(start, end - start))
        return {start + match.start(): _decode(match[0]) for match in found}
    lines = {}
    for stratum in range(_STRATA):
        first, last = (start + (end - start) * i // _STRATA for i in (stratum, stratum + 1))
        # The overlap completes the line that the stratum before this one ends in.
        first = max(first - _LONGEST_LINE, last - _STRATUM_READ, start)
        block = read(first, last - first)
        lower = block.lower().replace(b"\r", b"\n")
        whole_from, whole_to = 0 if first == start else lower.find(b"\n"), lower.rfind(b"\n")
        before: dict[bytes, int] = {}
        for keyword in (*_KEYWORDS, *_KEYWORDS_TOO) if whole_to > 0 else ():
            if (hit := lower.rfind(keyword, whole_from, before.get(keyword, whole_to))) >= 0:
                begin = before[keyword] = lower.rfind(b"\n", 0, hit) + 1
                lines[first + begin] = _decode(block[begin : lower.find(b"\n", hit)])
    return lines


def next_line(read: Read, offset: int) -> int:
    """The start of the first line after `offset`, or `offset` in an endless one."""
    found = re.search(rb"[\r\n]", read(offset, _LONGEST_LINE))
    return offset + found.end() if found else offset


def _decode(line: bytes) -> str:
    if len(line) > _LONGEST_LINE:
        line = line[:_LONGEST_LINE].rpartition(b" ")[0]
    return strip_escapes(line).replace(b"\b", b"").decode(errors="replace")
