"""The options of `run`, from flags and from a config file."""

import argparse
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from detmpi.config import OPTIONS, Config, by_name, option_name, read_toml
from detmpi.core.errors import InputError
from detmpi.core.options import flag, number
from detmpi.core.paths import with_variables
from detmpi.store.destination import refuse_inputs


def add_options(parser: argparse.ArgumentParser, names: Container[str] = OPTIONS) -> None:
    for entry in (entry for entry in fields(Config) if entry.name in names):
        option, default = OPTIONS[entry.name], entry.default
        if option.kind is bool:
            details: dict[str, Any] = {"action": "store_true", "help": option.help}
        else:
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
            details = {
                "type": str if issubclass(option.kind, str) else number,
                "metavar": option.metavar or entry.name.upper(),
                "help": option.help
                + (f": {', '.join(option.choices)}" if option.choices else "")
                + ("" if default is None else f" (default: {shown})"),
                **({"nargs": "+", "action": "extend"} if option.takes_several else {}),
            }
            if option.alone:
                details |= {"nargs": "*"} if option.many else {"nargs": "?", "const": option.alone}
        parser.add_argument(flag(entry.name), default=argparse.SUPPRESS, **details)


def options_in(paths: Sequence[str]) -> dict[str, Any]:
    """Those of these config files. A later file wins."""
    options: dict[str, Any] = {}
    for path in paths:
        table = read_toml(path)
        with _blaming(path):
            named = {option_name(key): value for key, value in by_name(table).items()}
            options |= with_variables(named)
    return options


def config_from(paths: Sequence[str], flags: dict[str, Any]) -> Config:
    options = options_in(paths)
    if not paths:
        return Config(**flags)
    with _blaming(" and ".join(map(str, paths)) + " with these flags" * bool(flags)):
        config = Config(**options | flags)
        if config.out:
            refuse_inputs(config.out, paths)
        return config


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
