"""The typer application."""

import sys

import typer

from gpualert.cli import version
from gpualert.cli.output import fail

app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def _root() -> None:
    """Wrap a GPU job, keep its log, name the root cause of a failure and tell its owner."""


app.command("version")(version.command)

# Registers the commands of this package that have no line above yet.
for _name in ("show", "logs", "prune", "slurm", "mailprog"):
    try:
        app.command(_name)(__import__(f"gpualert.cli.{_name}", fromlist=["command"]).command)
    except ModuleNotFoundError as _error:
        if _error.name != f"gpualert.cli.{_name}":
            raise


def run_app() -> None:
    try:
        sys.exit(app(prog_name="gpualert", standalone_mode=False))
    except typer.TyperException as error:
        fail(error.format_message(), error.exit_code)
