"""Wrap a GPU job, keep its log, name the root cause of a failure and tell its owner."""

# `gpualert run` imports this file on its way to the core, so it imports nothing up front.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpualert._core import __version__
    from gpualert.diagnosis import Verdict, explain
    from gpualert.running import RunResult, run

__all__ = ["RunResult", "Verdict", "__version__", "explain", "run"]

_MODULES = {
    "RunResult": "running",
    "Verdict": "diagnosis",
    "__version__": "_core",
    "explain": "diagnosis",
    "run": "running",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpualert' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"gpualert.{_MODULES[name]}"), name)
