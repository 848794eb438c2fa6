"""The command line. Each command is a module here with a function `command`."""


def main() -> None:
    # Importing one command's module must not import them all.
    from gpualert.cli.app import run_app

    run_app()
