"""Makes a job's words harmless in a chat room, and short enough for it."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable

from apprise import NotifyBase, NotifyFormat
from apprise.conversion import convert_between

from gpualert.text import printable

# Apprise's limits are not always the service's. ntfy turns a message over 4,096 bytes into
# a file, and Slack splits one near 4,000 characters.
_LIMITS = {"NotifyNtfy": 4000, "NotifySlack": 3800}
# These render Markdown in text that Apprise hands over as it is.
_MARKDOWN_BODY = ("NotifyDiscord", "NotifyGuilded", "NotifyMattermost")
_MARKDOWN_TITLE = (*_MARKDOWN_BODY, "NotifyWorkflows")
# What Apprise puts around a title that it moves into the body.
_TITLE_FRAME = 32

# A zero-width space after the match breaks a mention or a disguised link, and does not show.
# "ada@node01" and "USR1@90" stay as they are, fit to be copied.
_LIVE = re.compile(
    r"""@(?=everyone|here|channel|all\b|room\b)
      | (?<![A-Za-z0-9])@(?=[\w&*_-])
      | <(?=[!@\#:]|/?at\b|users/|[a-z][a-z0-9+.-]*:)
      | \](?=[(\[:])""",
    re.IGNORECASE | re.VERBOSE,
)


def defuse(text: str) -> str:
    """The same text to a reader, with nothing that pings a person or hides a link."""
    return _LIVE.sub("\\g<0>\u200b", "\n".join(map(printable, text.splitlines())))


def fit_message(service: NotifyBase, subject: str, summary: str) -> tuple[str, str]:
    """The title and body to give Apprise as plain text. They fit after it has escaped them."""
    kind = type(service).__name__
    target = service.resolve_format(NotifyFormat.TEXT)

    def measure(text: str) -> int:
        if kind == "NotifyNtfy":  # It also limits the request, in which "é" takes six bytes.
            return len(json.dumps(text))
        # Services count characters, UTF-16 units or bytes; bytes are never the fewest.
        escaped = html.escape(text) if kind == "NotifySlack" else text
        return len(_convert(escaped, target).encode())

    if target == NotifyFormat.MARKDOWN and kind in _MARKDOWN_BODY:
        # For Discord's embeds, Apprise takes even the end of "ada@node01" for a mention.
        subject, summary = (text.replace("@", "@\u200b") for text in (subject, summary))
    limit = min(service.body_maxlen, _LIMITS.get(kind, service.body_maxlen))
    title_in_body = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    room = service.title_maxlen if service.title_maxlen > 0 else limit // 2
    title = _cut(defuse(subject), room, measure, escape=kind in _MARKDOWN_TITLE)
    limit -= measure(title) + _TITLE_FRAME if title_in_body else 0
    escape = kind in _MARKDOWN_BODY and target == NotifyFormat.TEXT
    body = _cut(defuse(summary.strip() or subject), limit, measure, escape=escape)
    return title, body


def _cut(text: str, limit: int, measure: Callable[[str], int], *, escape: bool) -> str:
    def finish(length: int) -> str:
        kept = text if length >= len(text) else text[:length].rstrip() + "…"
        return _convert(kept, NotifyFormat.MARKDOWN) if escape else kept

    if len(text) <= limit and measure(whole := finish(len(text))) <= limit:
        return whole
    fitting = bisect_right(range(min(len(text), limit)), limit, key=lambda n: measure(finish(n)))
    return finish(max(fitting - 1, 0))


def _convert(text: str, target: NotifyFormat) -> str:
    return str(convert_between(NotifyFormat.TEXT, target, text))  # type: ignore[no-untyped-call]
