"""The options of `run`, from flags and from a config file."""

import argparse
from collections.abc import Container
from dataclasses import fields
from typing import Any

from detmpi.config import OPTIONS, Config, option_name, read_toml
from detmpi.errors import InputError
from detmpi.options import flag, number
from detmpi.paths import with_variables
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


def config_from(path: str | None, flags: dict[str, Any]) -> Config:
    if path is None:
        return Config(**flags)
    table = read_toml(path)
    try:
        options = with_variables({option_name(key): value for key, value in table.items()})
        config = Config(**options | flags)
        if config.out:
            refuse_inputs(config.out, [path])
        return config
    except InputError as error:
        raise InputError(f"{path}{' with these flags' if flags else ''}: {error}") from None
