"""Reads the file, then the environment. One wrong setting never spoils the others."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from gpualert import paths
from gpualert.config.settings import Config, Section
from gpualert.config.values import WrongValue, convert

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
"""Of the file. One without a `format` key, such as the original's, has format 1."""

# The settings that the core reads too.
_CORE = ("run.", "slurm.", "verbose", "dry_run", "log_dir", "monitor.ping_interval")


def config_path() -> Path:
    return paths.home() / "config.toml"


def variable_for(name: str) -> str:
    """The environment variable that overrides a setting such as `smtp.port`."""
    return "GPUALERT_" + name.replace(".", "_").upper()


def fold(name: str) -> str:
    """Letter case and "-" for "_" make no difference in a name, here as in the core."""
    return name.lower().replace("-", "_")


def load() -> Config:
    """The user's settings. Never raises and never writes: see `problems` and `unreadable`."""
    config = Config()
    slots = {name: (section, key) for name, section, key in config.entries()}
    defaults = {name: getattr(*slot) for name, slot in slots.items()}

    def assign(name: str, given: object, origin: str) -> None:
        section, key = slots[name]
        setattr(section, key, convert(name, defaults[name], given))
        config.origins[name] = origin

    def complain(name: str, problem: str) -> None:
        (config.core_problems if name.startswith(_CORE) else config.problems).append(problem)

    text, table = _read_file(config)
    if table.pop("format", FORMAT) != FORMAT:
        config.problems.append(f"{_place(text, 'format')}: this file is from a newer gpualert")
    for name, given in _flatten(table):
        try:
            if name in slots:
                assign(name, given, "file")
            else:
                config.problems.append(f"{_place(text, name)}: {_describe_unknown(name, slots)}")
        except WrongValue as wanted:
            complain(name, f"{_place(text, name)}: {name} is ignored; it takes {wanted}")
    for name in slots:
        variable = variable_for(name)
        try:
            if variable in os.environ:
                assign(name, os.environ[variable], variable)
        except WrongValue as wanted:
            complain(name, f"{variable} is ignored; it takes {wanted}")
    if config.smtp.use_ssl and "smtp.port" not in config.origins:
        config.smtp.port = 465
    return config


def _read_file(config: Config) -> tuple[str, dict[str, object]]:
    path = config_path()
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        config.unreadable = f"cannot read {path}: {error.strerror}"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        config.unreadable = f"{path}, line {line}: not UTF-8 text; save the file as UTF-8"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason, _, position = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", position)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        if reason == "Invalid value":
            reason += ' (text needs "quotes"; true and false are lower case)'
        config.unreadable = f"{path}, line {line}: {reason}"
    return "", {}


def _flatten(table: dict[str, object]) -> Iterator[tuple[str, object]]:
    for title, value in table.items():
        if isinstance(value, dict):
            yield from ((fold(f"{title}.{key}"), inner) for key, inner in value.items())
        else:
            yield fold(title), value


def _place(text: str, name: str) -> str:
    """The file and, if it can be told, the line that sets `name`. The parser keeps no lines."""
    title = ""
    for number, line in enumerate(text.split("\n"), 1):
        words = fold(re.sub(r"""[\s"']""", "", line))
        if words.startswith("["):
            title = words[1:].partition("]")[0] + "."
        elif title + words.partition("=")[0] == name:
            return f"{config_path()}, line {number}"
    return str(config_path())


def _describe_unknown(name: str, slots: dict[str, tuple[Section, str]]) -> str:
    from difflib import get_close_matches

    key = name.rpartition(".")[2]
    misplaced = [known for known, slot in slots.items() if slot[1] == key]
    likely = misplaced or get_close_matches(name, slots, 1, 0.7)
    hint = f"; did you mean {likely[0]}?" if likely else ""
    if likely and "." in name and "." not in likely[0]:
        hint += " It goes above the first [section]."
    return f"unknown setting {name!r} is ignored{hint}"
