"""A log as it is attached: whole, or as its head, the evidence and its tail."""

import os
import time
from typing import IO

from gpualert import text
from gpualert.record import VerdictJson
from gpualert.redact import Redactor, strip_escapes

# Read and masked beyond each cut, so that a secret which the cut would split is seen whole.
_MARGIN = 8192
_BLOCK = 1 << 20
_SEARCH_SECONDS = 2.0


def read_whole(file: IO[bytes], size: int, redactor: Redactor) -> bytes:
    return redactor.mask(strip_escapes(os.pread(file.fileno(), size, 0)))


def read_excerpt(
    file: IO[bytes], size: int, limit: int, verdict: VerdictJson | None, redactor: Redactor
) -> bytes:
    """About `limit` bytes: a quarter each for the head and the evidence, half for the tail."""
    quarter = limit // 4
    spans = [(0, quarter), (size - 2 * quarter, size)]
    quoted = b""
    if verdict and verdict["evidence"] and (number := verdict["evidence"]["line"]):
        if (offset := _find_line(file, number)) is not None:
            spans.append((max(offset - quarter // 2, 0), min(offset + quarter // 2, size)))
        else:
            lines = verdict["context"] or [verdict["evidence"]]
            around = "\n".join(text.printable(line["text"]) for line in lines)
            quoted = redactor(f"[gpualert: around line {number:,}]\n{around}\n").encode()
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    pieces, position = [], 0
    for start, end in merged:
        if start > position:
            pieces.append(f"\n[gpualert: {text.size(start - position)} left out]\n\n".encode())
            pieces.append(quoted + b"[...]\n\n" if quoted else b"")
        pieces.append(_read_span(file, start, end, size, redactor))
        position = end
    return b"".join(pieces)


def _read_span(file: IO[bytes], start: int, end: int, size: int, redactor: Redactor) -> bytes:
    before, after = min(start, _MARGIN), min(size - end, _MARGIN)
    data = os.pread(file.fileno(), before + end - start + after, start - before)
    data = redactor.mask(data)
    data = data[before : len(data) - after]
    if before:
        data = data[data.find(b"\n", 0, 1024) + 1 :]
    if after and (cut := data.rfind(b"\n", -1024)) >= 0:
        data = data[: cut + 1]
    return strip_escapes(data)


def _find_line(file: IO[bytes], number: int) -> int | None:
    """The offset of a line; None if the log is too long to count through in time."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    offset, before = 0, number - 1
    while time.monotonic() < deadline and (block := os.pread(file.fileno(), _BLOCK, offset)):
        if (breaks := block.count(b"\n")) >= before:
            return offset + len(block) - len(block.split(b"\n", before)[-1])
        offset, before = offset + len(block), before - breaks
    return None
