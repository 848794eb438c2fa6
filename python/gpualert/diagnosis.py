"""Names the root cause in a log. The work is done in Rust; this module gives it types."""

import json
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from gpualert import _core
from gpualert.record import VerdictJson

if TYPE_CHECKING:
    from gpualert.verdict import Verdict

__all__ = ["Verdict", "diagnose", "explain", "overrule", "render"]

Source = str | os.PathLike[str] | bytes


def explain(source: Source, exit_code: int | None = None) -> "Verdict":
    """Diagnose a log, given as a path (plain or gzipped) or as its bytes.

    `exit_code` may be in shell form (137) or in `subprocess` form (-9). Raises `OSError` if the
    log cannot be read, and warns about each bad rule in the user's `rules.toml`.
    """
    from gpualert.verdict import Verdict

    verdict, problems = _core.diagnose([source], exit_code, None)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return Verdict.from_json(json.loads(verdict))


def diagnose(
    sources: Sequence[Source],
    exit_code: int | None = None,
    outside: tuple[str, str] | None = None,
) -> VerdictJson:
    """One verdict for the logs of one job. `outside` is the scheduler's cause and its words.

    Logs that cannot be read are passed over; `OSError` is raised if that is all of them.
    """
    verdict, _ = _core.diagnose(sources, exit_code, outside)
    return cast(VerdictJson, json.loads(verdict))


def overrule(verdict: VerdictJson | None, cause: str, text: str) -> VerdictJson:
    """Make the scheduler's word the verdict, unless the log showed a first-hand cause."""
    return cast(VerdictJson, json.loads(_core.overrule(json.dumps(verdict or {}), cause, text)))


def render(verdict: VerdictJson, color: bool = False) -> str:
    """The short verdict, for a terminal, without a final line break."""
    return _core.render(json.dumps(verdict), color)


def __getattr__(name: str) -> object:
    # Defining the dataclasses takes milliseconds, which a notification need not pay.
    if name != "Verdict":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gpualert.verdict import Verdict

    return Verdict
