"""Where gpualert keeps things. The core derives the same paths."""

import os
from pathlib import Path


def home() -> Path:
    """`$GPUALERT_HOME`, else `~/.gpualert`."""
    return Path(os.environ.get("GPUALERT_HOME") or os.path.expanduser("~/.gpualert"))
