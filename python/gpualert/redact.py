"""Masks tokens and passwords in whatever leaves the machine.

Three kinds are found: literal secrets that we know of, tokens with a vendor's shape, and values
given to a name such as `password` or `--api-key`. Every search is linear in the text, and a
pattern is compiled only when the text holds one of its keywords.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gpualert.text import ESCAPE_SEQUENCE

MASK = "[redacted]"

Span = tuple[int, int]

_BREAK = rb"(?:\s|\\[nr]){1,40}"
# A keyword, and what follows it in a secret. With a group, only the group is masked.
_SHAPES = (
    (b"hf_", rb"[A-Za-z0-9]{20,}"),
    (b"api_org_", rb"[A-Za-z0-9]{20,}"),
    (b"sk-", rb"(?:(?:proj|ant|or|svcacct|admin)-[\w-]{16,}|[A-Za-z0-9]{20,})"),
    *((prefix, rb"[A-Za-z0-9]{20,}") for prefix in (b"ghp_", b"gho_", b"ghs_", b"ghu_", b"ghr_")),
    *((prefix, rb"\w{20,}") for prefix in (b"github_pat_", b"wandb_v1_", b"sk_live_", b"gsk_")),
    *((prefix, rb"[\w-]{20,}") for prefix in (b"glpat-", b"nvapi-", b"pypi-AgE", b"AIza")),
    (b"ya29.", rb"[\w.-]{20,}"),
    (b"xox", rb"[abeprs]-[\w-]{10,}"),
    (b"AKIA", rb"[A-Z0-9]{16}\b"),
    (b"ASIA", rb"[A-Z0-9]{16}\b"),
    (b"eyJ", rb"(?<!-eyJ)[\w-]{8,200}\.eyJ[\w.-]{8,}"),
    (b"Bearer ", rb"((?=[A-Za-z_.-]{0,40}\d|\S{24})[\w.~+/=-]{8,})"),
    (b"hooks.slack.com/", rb"\w+/([\w/]{10,})"),
    (b"api/webhooks/", rb"\d+/([\w-]{20,})"),
    (b"api.telegram.org/bot", rb"(\d+:[\w-]{20,})"),
    (b"hc-ping.com/", rb"([\w-]{16,})"),
    (b"wandb login ", rb"(?:--\S{1,80} ){0,3}([\w-]{32,})"),
    (b"sshpass -p", rb" ?(\S+)"),
    (b"curl ", rb"(?:\S{1,200} ){0,8}?(?:-u|--user)[ =]['\"]?[^\s:]{1,80}:([^\s'\"]+)"),
    (
        b"PRIVATE KEY",
        rb"(?: BLOCK)?-----((?:%s[\w+/=:,-]{16,})+(?:%s[\w+/=]+)?)" % (_BREAK, _BREAK),
    ),
)
_URL_PASSWORD = rb"://[^\s/:@]{0,128}:([^\s/'\"]{1,256})@"

_NAME_ENDINGS = (
    *(b"token", b"secret", b"password", b"passwd", b"passphrase", b"pass", b"pwd", b"key"),
    *(b"credential", b"credentials", b"authorization", b"cookie", b"sig", b"signature"),
)
_SEPARATOR = rb"""(?:\\?["']\]?)?(?:[ \t]{0,40}(?:=>|=(?!=)|:(?!:))[ \t]{0,40}|( +|["'], ?))"""
_VALUE = (
    rb"""(?i:(?:bearer|basic|token) )?(?:\\"([^\\\n]*)|b?"((?:[^"\\\n]|\\.)*)|b?'([^'\n]*)"""
    rb"""|([^\s"']+))"""
)
# Switches, placeholders and source code, which tracebacks quote.
_NO_SECRET = (
    rb"""(?i)\\?["']?(?:(?:true|false|none|null|yes|no|required|optional|str|\*+|\[redacted\]"""
    rb""")(?![^\s"',;)}\\])"""
    rb"""|--|\$[{(]|\$(?-i:[A-Z_]{3,40})\b|[<{]|\[\]|\[['"]|~/|\./|/(?:[\w.-]{1,20}/){2}"""
    rb"""|(?:args|self|cfg|config|os|opts?|settings|getpass)\.)"""
)
# What a model's vocabulary and its metrics call a token.
_MODEL_WORDS = frozenset(
    {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "special", "start", "end", "stop", "eot"}
    | {"next", "first", "last", "per", "image", "video", "audio", "blank", "class", "max", "min"}
    | {"num", "placeholder", "initializer", "delimiter", "unexpected", "new", "predicted", "eod"}
)
_KEY_WORDS = frozenset(
    {"api", "access", "secret", "private", "auth", "account", "license", "encryption", "signing"}
    | {"wandb", "openai", "anthropic", "hf", "comet", "kaggle", "ngc", "aws", "subscription"}
)


def is_secret_name(name: str) -> bool:
    """Whether a flag, key or variable so named holds a secret: `--hf-token`, not `eos_token`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    *_, before, last = ["", "", *re.findall(r"[a-z0-9]+", spaced)]
    if last.endswith("token"):
        return before not in _MODEL_WORDS
    if last == "key":
        in_capitals = name.isupper() and before not in ("", "public", "cache", "sort", "primary")
        return before in _KEY_WORDS or in_capitals or name[:1] in "?&"
    if last in ("pass", "pwd"):
        accounts = (
            "db",
            "smtp",
            "mail",
            "email",
            "user",
            "admin",
            "mysql",
            "redis",
            "proxy",
            "ftp",
        )
        return before in accounts or name in ("--pass", "--pwd", "Pwd", "pwd")
    if last in ("sig", "signature"):
        return name[:1] in "?&"
    endings = ("secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey")
    return last.endswith(endings) or last in (
        "credential",
        "credentials",
        "authorization",
        "cookie",
    )


class Redactor:
    """Call it on text before that text is cut: half a token is no longer recognised."""

    def __init__(self, extra_secrets: Iterable[str] = ()) -> None:
        # Anything shorter would mask ordinary words and digits all over the report.
        self._literals = {os.fsencode(secret) for secret in extra_secrets if len(secret) >= 4}

    def __call__(self, text: str) -> str:
        masked = self.mask(text.encode(errors="surrogatepass"))
        return masked.decode(errors="replace") if MASK.encode() in masked else text

    def mask(self, data: bytes) -> bytes:
        """`data` with its secrets masked; unchanged if it has none."""
        # Colour codes can stand between a name and its value, or inside a token.
        plain = strip_escapes(data)
        pieces, position = [], 0
        for start, end in sorted([*self._find_certain(plain), *_find_named(plain)]):
            if start >= position:
                pieces += [plain[position:start], MASK.encode()]
            position = max(position, end)
        return b"".join([*pieces, plain[position:]]) if pieces else data

    def finds_secret(self, binary: bytes) -> bool:
        """For data that masking would corrupt. Dropping NULs exposes UTF-16 and UTF-32 text."""
        return any(self._find_certain(binary.replace(b"\0", b""), binary=True))

    def mask_command(self, command: Sequence[str]) -> list[str]:
        """The arguments, masked one by one so that they can still be quoted for a shell."""
        masked = []
        for flag, word in pairwise(["", *command]):
            name, equals, value = word.partition("=")
            if _is_secret_argument(flag, word):
                masked.append(MASK)
            elif equals and " " in value and " " not in name and is_secret_name(name):
                masked.append(f"{name}={MASK}")
            else:
                masked.append(self(word))
        return masked

    def _find_certain(self, data: bytes, binary: bool = False) -> Iterator[Span]:
        for literal in self._literals:
            position = 0
            by_chance = binary and len(literal) < 8
            while not by_chance and (start := data.find(literal, position)) >= 0:
                position = start + len(literal)
                yield start, position
        for keyword, rest in _SHAPES:
            if keyword in data:
                # Looking behind only after the keyword keeps the search for a literal fast.
                word = re.escape(keyword)
                # In a pickle, the byte before a string is its length, which may read as a letter.
                edge = b"" if binary else rb"(?:(?<!\w%s)|(?<=\\[nrt]%s))" % (word, word)
                for match in re.finditer(word + edge + rest, data):
                    yield match.span(match.lastindex or 0)
        if b"://" in data:
            yield from (match.span(1) for match in re.finditer(_URL_PASSWORD, data))


def for_job(command: Sequence[str], known: Iterable[str]) -> Redactor:
    """A redactor that also knows the secrets in the job's command and in our environment.

    A job may print those anywhere, with no name beside them.
    """
    found = [word for flag, word in pairwise(command) if _is_secret_argument(flag, word)]
    for data in map(os.fsencode, command):
        found += [os.fsdecode(data[start:end]) for start, end in _find_named(data)]
    for name, value in os.environb.items():
        if name.lower().endswith(_NAME_ENDINGS) and name not in (b"PWD", b"OLDPWD"):
            is_secret = is_secret_name(os.fsdecode(name)) and not re.match(_NO_SECRET, value)
            # `LABEL_KEY=target` must not mask that word all over the log.
            is_word = name.lower().endswith(b"key") and value.isalpha() and len(value) < 16
            found += [os.fsdecode(value)] if is_secret and not is_word else []
    return Redactor([*known, *(secret for secret in found if len(secret) >= 6)])


def strip_escapes(data: bytes) -> bytes:
    """`data` without a terminal's escape sequences."""
    return re.sub(ESCAPE_SEQUENCE.encode(), b"", data) if b"\x1b" in data else data


def _is_secret_argument(flag: str, word: str) -> bool:
    if not (flag.startswith("-") and flag.lower().encode(errors="replace").endswith(_NAME_ENDINGS)):
        return False
    return "=" not in flag and is_secret_name(flag) and not re.match(_NO_SECRET, os.fsencode(word))


def _find_named(data: bytes) -> Iterator[Span]:
    """The values of `password=...`, `"api_key": "..."` and `--token ...`."""
    lower = data.lower()
    verdicts: dict[bytes, bool] = {}
    for ending in filter(lower.__contains__, _NAME_ENDINGS):
        done = 0
        for match in re.finditer(ending + _SEPARATOR, lower):
            if match.start() < done:
                continue
            name = _name_before(data, match.start() + len(ending))
            if match[1] and not name.startswith(b"-"):
                continue
            if name not in verdicts:
                verdicts[name] = is_secret_name(name.decode())
            if verdicts[name] and (span := _find_value(data, match.end(), name)):
                done = span[1]
                yield span


def _name_before(data: bytes, end: int) -> bytes:
    backwards = re.match(rb"[\w.-]*[?&]?", data[max(end - 48, 0) : end][::-1])
    return backwards[0][::-1] if backwards else b""


def _find_value(data: bytes, position: int, name: bytes) -> Span | None:
    if re.match(_NO_SECRET, data[position : position + 80]):
        return None
    match = re.compile(_VALUE).match(data, position)
    if not match or not match.lastindex:
        return None
    start, value = match.start(match.lastindex), match[match.lastindex]
    if match.lastindex == 4:
        value = value.split(b"&")[0] if name[:1] in b"?&" else value.rstrip(b",;)}")
    own_name = name.lower().lstrip(b"-").replace(b"-", b"_")
    if value.strip(b"[]").lower() in (own_name, b"hf_token") and b"pass" not in own_name:
        return None  # `token=token` in source code, `--token TOKEN` in a usage message.
    if name.lower().endswith(b"token") and len(value) < 16:
        # Language models log tokens too: numbers and words.
        is_word = name.lower() == b"token" and (len(value) < 8 or value.isalpha())
        if is_word or re.fullmatch(rb"[\d.e+-]+[a-z]{0,2}|\[\w+\]", value):
            return None
    return (start, start + len(value)) if value else None
