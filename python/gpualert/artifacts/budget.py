"""Fits logs and files into a mail's size. Whatever is offered is attached or named."""

import os
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpualert import text
from gpualert.artifacts import excerpt
from gpualert.artifacts.scan import Found
from gpualert.artifacts.screen import (
    Withheld,
    bounces,
    is_text,
    looks_like_credentials,
    open_regular,
    screen,
)
from gpualert.record import VerdictJson
from gpualert.redact import Redactor

SECONDS = 4.0
MAX_FILES = 25
PLAIN_SIZE = 1_000_000
"""Text up to this size stays uncompressed, so that a phone can open it."""
WHOLE_LOG_SIZE = 8_000_000

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
    b"\x1f\x8b": "application/gzip",
}
_NO_ROOM = "over the mail's size limit (max_total_mb)"
_NO_TIME = "no time was left to pack it"
_OWN_NAMES = frozenset({"loss-curve.png", "not-attached.txt", "full-report.txt"})
_OPAQUE = "application/octet-stream"


class Attachment(NamedTuple):
    path: str
    size: int
    """On disk."""
    name: str
    media_type: str
    data: bytes
    changes: Sequence[str] = ()
    """How it differs from the file, such as "compressed"."""


class Omission(NamedTuple):
    path: str
    size: int
    reason: str


def wire_size(size: int, path: str = "") -> int:
    """What an attachment adds to a mail: base64 in lines of 76, and headers that hold its path."""
    return (size + 56) // 57 * 78 + 300 + 8 * len(os.fsencode(path))


def compress(data: bytes) -> bytes:
    packer = zlib.compressobj(level=4, wbits=31)  # 31: in gzip's format
    return packer.compress(data) + packer.flush()


class Budget:
    """`room` is in bytes on the wire; `largest`, the limit for one file, in bytes on disk."""

    def __init__(self, room: int, largest: int, redactor: Redactor) -> None:
        self.room = room
        self.attached: list[Attachment] = []
        self.omitted: list[Omission] = []
        self._largest, self._redactor = largest, redactor
        self._log_heads: list[bytes] = []

    def add_log(self, path: str, verdict: VerdictJson | None, share: int) -> None:
        """Attach a log in at most `share` of the room, cutting it if need be."""
        try:
            with open_regular(os.path.realpath(path)) as file:
                size = os.fstat(file.fileno()).st_size
                self._log_heads.append(file.read(4096))
                name = f"{os.path.basename(path).removesuffix('.txt')}.txt"
                share = min(share, self.room)
                if 0 < size <= WHOLE_LOG_SIZE:
                    data = excerpt.read_whole(file, size, self._redactor)
                    whole = _squeeze(Attachment(path, size, name, "text/plain", data), share)
                    if wire_size(len(whole.data), path) <= share:
                        return self._attach(whole)
                limit = min(PLAIN_SIZE, size, (share - wire_size(0, path)) * 2 // 3 - 2000)
                if limit >= 1000:
                    data = excerpt.read_excerpt(file, size, limit, verdict, self._redactor)
                    cut = ["head, evidence and tail" if verdict else "head and tail"]
                    self._attach(Attachment(path, size, name, "text/plain", data, cut))
                elif size:
                    raise Withheld(_NO_ROOM)
        except OSError as error:
            self.omitted.append(Omission(path, 0, _explain(error)))
        except Withheld as reason:
            self.omitted.append(Omission(path, size, str(reason)))

    def add_files(self, matches: Sequence[Found], deadline: float) -> None:
        """Files that are not reached by `deadline` (monotonic), or in `SECONDS`, are named."""
        deadline = min(deadline, time.monotonic() + SECONDS)
        most = len(self.attached) + MAX_FILES
        for found in _rank(matches):
            try:
                if found.obstacle:
                    raise Withheld(found.obstacle)
                if looks_like_credentials(found.path):
                    raise Withheld("looks like credentials")
                if found.size > self._largest:
                    raise Withheld(f"over max_single_file_mb ({text.size(self._largest)})")
                if len(self.attached) >= most:
                    raise Withheld(f"over the limit of {MAX_FILES} files")
                if time.monotonic() > deadline:
                    raise Withheld(_NO_TIME)
                self._attach(self._prepare(found.path))
            except OSError as error:
                self.omitted.append(Omission(found.path, found.size, _explain(error)))
            except Withheld as reason:
                self.omitted.append(Omission(found.path, found.size, str(reason)))

    def close(self, offered: Sequence[Found]) -> "Budget":
        """A copy that accounts for all that was offered, even if packing hangs in a thread."""
        closed = Budget(self.room, self._largest, self._redactor)
        closed.attached, closed.omitted = self.attached.copy(), self.omitted.copy()
        done = {file.path for file in closed.attached} | {file.path for file in closed.omitted}
        late = [found for found in offered if found.path not in done]
        closed.omitted += [Omission(found.path, found.size, _NO_TIME) for found in late]
        return closed

    def _prepare(self, path: str) -> Attachment:
        with open_regular(path) as file:
            size = os.fstat(file.fileno()).st_size
            sample = os.pread(file.fileno(), 65_536, size // 2) if size > self.room else b""
            if sample and size * len(compress(sample)) / len(sample) > self.room:
                raise Withheld(_NO_ROOM)
            data = file.read(min(size, self._largest) + 1)
        if len(data) > size:
            raise Withheld("still being written")
        if not data:
            raise Withheld("empty")
        if path.endswith((".log", ".out")) and self._repeats_log(data):
            raise Withheld("repeats the job's log")
        name = os.path.basename(path)
        safe = screen(name, data, self._redactor)
        known = (kind for signature, kind in _SIGNATURES.items() if safe.startswith(signature))
        media_type = next(known, "text/plain" if is_text(safe) else _OPAQUE)
        changes = ["secrets masked"] if safe != data else []
        if bounces(name):
            name += ".txt"
        return _squeeze(Attachment(path, size, name, media_type, safe, changes), self.room)

    def _repeats_log(self, data: bytes) -> bool:
        """As after `gpualert run ... > train.log`."""
        logs = zip(self._log_heads, self.attached, strict=False)
        return any(
            data.startswith(head) and 4096 <= len(data) <= log.size + 4096 for head, log in logs
        )

    def _attach(self, attachment: Attachment) -> None:
        needed = wire_size(len(attachment.data), attachment.path)
        if needed > self.room:
            raise Withheld(_NO_ROOM)
        self.room -= needed
        name = self._redactor(text.printable(attachment.name))
        taken = _OWN_NAMES | {other.name for other in self.attached}
        folders = attachment.path.split("/")[:-1]
        while name in taken:
            name = f"{self._redactor(text.printable(folders.pop())) if folders else ''}_{name}"
        self.attached.append(attachment._replace(name=name))


def _explain(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "no longer exists"
    return f"could not be read ({error.strerror})"


def _squeeze(attachment: Attachment, room: int) -> Attachment:
    """Compressed, where that makes it fit or saves a good part of a large file."""
    size = len(attachment.data)
    fits = wire_size(size, attachment.path) <= room
    if attachment.media_type not in ("text/plain", _OPAQUE) or (fits and size <= PLAIN_SIZE):
        return attachment
    packed = compress(attachment.data)
    if len(packed) > size * (0.8 if fits else 1):
        return attachment
    return attachment._replace(
        name=f"{attachment.name}.gz",
        media_type="application/gzip",
        data=packed,
        changes=[*attachment.changes, "compressed"],
    )


def _rank(matches: Sequence[Found]) -> list[Found]:
    """Files asked for with `-a` first, then small before large.

    The kinds of file in each folder take turns, newest first, so that a thousand samples do
    not crowd out the one table.
    """
    turns: Counter[tuple[str, str]] = Counter()
    keyed = []
    for found in sorted(matches, key=lambda found: (-found.modified, found.path)):
        folder, _, name = found.path.rpartition("/")
        kind = (folder, name.rpartition(".")[2])
        keyed.append(((not found.explicit, turns[kind], found.path.count("/"), found.size), found))
        turns[kind] += 1
    return [found for _, found in sorted(keyed, key=lambda pair: pair[0])]
