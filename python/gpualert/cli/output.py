"""What commands print: plain text, in which nothing is markup."""

import sys
from typing import NoReturn

from gpualert.config import Config, load


def say(text: str = "") -> None:
    print(text, flush=True)


def warn(message: str) -> None:
    """One line on stderr."""
    print("gpualert:", " ".join(message.splitlines()), file=sys.stderr, flush=True)


def fail(message: str, status: int = 2) -> NoReturn:
    """One line on stderr, then exit: 2 for a wrong request, 1 for one that did not work."""
    warn(message)
    raise SystemExit(status)


def load_config() -> Config:
    """The user's settings, after a warning for each thing that is wrong with them."""
    config = load()
    for problem in filter(None, [config.unreadable, *config.problems]):
        warn(problem)
    return config
