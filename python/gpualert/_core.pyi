from collections.abc import Sequence
from typing import NoReturn

__all__ = ["__version__", "explain_command", "run_command"]

__version__: str

def run_command(arguments: Sequence[str], front_end: Sequence[str]) -> NoReturn:
    """Be `gpualert run`. `front_end` is the argv that starts the Python side for an event."""

def explain_command(arguments: Sequence[str]) -> NoReturn:
    """Be `gpualert explain`."""
