"""`gpualert version`."""

import os

from gpualert.cli.output import say


def command() -> None:
    """Print the version."""
    from gpualert import __version__

    binary = os.environ.get("GPUALERT_BINARY")
    say(f"gpualert {__version__}" + (f" (static binary {binary})" if binary else ""))
