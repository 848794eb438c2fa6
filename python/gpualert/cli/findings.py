"""One line of what `doctor` and `config --check` print."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpualert.cli.output import say
from gpualert.text import printable


class Finding(NamedTuple):
    level: Literal["ok", "note", "PROBLEM"]
    topic: str
    text: str
    remedy: str = ""


def print_findings(findings: Iterable[Finding]) -> bool:
    """Prints each as it comes. True if there was no problem."""
    healthy = True
    for level, topic, text, remedy in findings:
        say(f"{level:<8} {topic:<9} {printable(text)}")
        if remedy:
            say(f"{'':<18} {printable(remedy)}")
        healthy &= level != "PROBLEM"
    return healthy
