"""Decides what of a file may go into a mail: no secrets, and nothing that makes mail bounce."""

import io
import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import IO

from gpualert.redact import Redactor, is_secret_name

MAX_UNPACKED = 32_000_000

# Gmail refuses these, inside archives too.
_EXECUTABLES = (
    *(".apk", ".bat", ".cab", ".chm", ".cmd", ".com", ".cpl", ".dll", ".dmg", ".exe", ".hta"),
    *(".img", ".iso", ".jar", ".jnlp", ".js", ".jse", ".lib", ".lnk", ".mjs", ".msi", ".pif"),
    *(".ps1", ".scr", ".sys", ".vb", ".vbe", ".vbs", ".vhd", ".wsf", ".xll"),
    *(".ade", ".adp", ".ins", ".isp", ".mde", ".msc", ".msp", ".mst", ".sct", ".shb", ".vxd"),
    *(".wsc", ".wsh"),
)
# Outlook blocks these as well, unless they are in an archive.
_SCRIPTS = (".csh", ".ksh", ".pl", ".py", ".pyc", ".pyo", ".pyw", ".pyz", ".reg", ".sh")
_CREDENTIAL_NAMES = (
    *("*credential*", "secret", "secret.*", "*secrets*", "*client_secret*", "*password*"),
    *("*service?account*", "*api?key*", "*apikey*", "*private?key*", "*kubeconfig*", "*netrc"),
    *("auth.json", "cookies.*", "kaggle.json"),
    *(".env", ".env.*", "*.env", ".pgpass", ".pypirc", ".npmrc", ".s3cfg", "rclone.conf"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx"),
    *("*.jks", "*.keytab", "*.kdbx", "*.ppk"),
)
_RESULT_TYPES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".npy", ".pt")
_OPAQUE_ARCHIVES = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a", b"\x04\x22\x4d\x18")
_CREDENTIALS = "looks like credentials"


class Withheld(Exception):
    """The file stays where it is. The message is the reason, as the report gives it."""


def open_regular(path: str) -> IO[bytes]:
    """Whatever the scan saw, the path may by now be a link, or a FIFO that would block."""
    file = open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(0, "not a regular file")
    return file


def looks_like_credentials(path: str) -> bool:
    name = os.path.basename(path).lower()
    if name.endswith(_RESULT_TYPES):
        return False
    stem = os.path.splitext(name)[0]
    if stem.endswith(("token", "key", "secret")) and is_secret_name(stem):
        return True
    return any(fnmatchcase(name, glob) for glob in _CREDENTIAL_NAMES if _could_match(name, glob))


def bounces(name: str) -> bool:
    return name.lower().endswith(_EXECUTABLES + _SCRIPTS)


def is_text(data: bytes) -> bool:
    return b"\0" not in data[:8192] and not data.startswith((b"%PDF", b"\x80", b"\xff\xd8"))


def screen(name: str, data: bytes, redactor: Redactor, nesting: int = 0) -> bytes:
    """`data`, masked where it is text or compressed text. Raises `Withheld`."""
    if nesting > 2 or data.startswith(_OPAQUE_ARCHIVES):
        raise Withheld("an archive that cannot be checked for secrets")
    try:
        if data.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")):
            return _screen_compressed(name, data, redactor, nesting)
        if data.startswith(b"PK\x03\x04") or data[257:262] == b"ustar":
            _screen_archive(data, redactor, nesting)
            return data
    except Withheld:
        raise
    except Exception as error:  # Each format has errors of its own for damage and encryption.
        raise Withheld(f"an archive that cannot be checked for secrets ({error})") from error
    if b"PRIVATE KEY-----" in data[:4096] and len(data) < 16_384:
        raise Withheld(_CREDENTIALS)
    if is_text(data):
        return redactor.mask(data)
    if bounces(name) and not nesting:
        raise Withheld("mail providers refuse this type of file")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = data.decode("utf-16", errors="replace")
        return data if (masked := redactor(content)) == content else masked.encode("utf-16")
    if redactor.finds_secret(data):
        raise Withheld("holds a secret that cannot be masked")
    return data


def _could_match(name: str, glob: str) -> bool:
    """Spares compiling forty globs for every report."""
    return glob.strip("*").split("?")[0] in name


def _screen_compressed(name: str, data: bytes, redactor: Redactor, nesting: int) -> bytes:
    import bz2
    import gzip
    import lzma

    codec = {b"\x1f": gzip, b"B": bz2, b"\xfd": lzma}[data[:1]]
    with codec.open(io.BytesIO(data)) as file:
        content = _read_bounded(file, MAX_UNPACKED)
    inner = os.path.splitext(name)[0]
    _refuse_member(inner)
    masked = screen(inner, content, redactor, nesting + 1)
    return data if masked == content else bytes(codec.compress(masked))


def _screen_archive(data: bytes, redactor: Redactor, nesting: int) -> None:
    room = MAX_UNPACKED
    for name, file in _list_members(data):
        _refuse_member(name)
        content = _read_bounded(file, room)
        room -= max(len(content), 8192)
        if screen(name, content, redactor, nesting + 1) != content:
            raise Withheld(f"holds a secret that cannot be masked, in {name}")


def _list_members(data: bytes) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile
    import zipfile

    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from ((entry.filename, archive.open(entry)) for entry in archive.infolist())
    else:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield member.name, tar.extractfile(member) or io.BytesIO()


def _refuse_member(name: str) -> None:
    if looks_like_credentials(name):
        raise Withheld(f"holds {name}, which {_CREDENTIALS}")
    if name.lower().endswith(_EXECUTABLES):
        raise Withheld(f"holds {name}, a type of file that mail providers refuse")


def _read_bounded(file: IO[bytes], limit: int) -> bytes:
    content = file.read(max(limit, 0) + 1)
    if len(content) > limit:
        raise Withheld("unpacks to more than can be checked for secrets")
    return content
