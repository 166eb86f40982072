"""How a claim names the runs that it is about."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from detmpi.config import OPTIONS as DECLARED
from detmpi.errors import InputError
from detmpi.methods.catalogue import METHODS
from detmpi.options import Plugin
from detmpi.report.contests import OPTIONS, Entry


class Vocabulary:
    """The methods and options that claims on these jobs may name."""

    def __init__(self, methods: Iterable[str]) -> None:
        self.methods = {*METHODS, *methods}
        self.options = {"method", *OPTIONS}

    def option(self, name: Any) -> str:
        return _one_of(self.options, str(name).replace("-", "_"), "option")

    def value(self, name: str, value: Any) -> Any:
        if name == "method":
            return _one_of(self.methods, value, "method")
        # A run without a compressor reports the sketch "none".
        if name not in DECLARED or (DECLARED[name].kind is Plugin and value == "none"):
            return value
        try:
            return DECLARED[name].clean_one(value)
        except InputError as error:
            raise InputError(f"{name} {error}") from None


def _one_of(names: Collection[str], name: Any, kind: str) -> str:
    if isinstance(name, str) and name in names:
        return name
    near = difflib.get_close_matches(str(name), names, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(sorted(names))}"
    raise InputError(f"no {kind} is called {name!r}; {advice}")


@dataclass(frozen=True)
class Selector:
    """It picks the runs that have, for each of these options, one of its values."""

    allowed: dict[str, list[Any]]

    @classmethod
    def of(cls, given: Any, vocabulary: Vocabulary) -> Selector:
        """A method's name is short for {method = name}, and a value for a list of one."""
        allowed = {}
        for key, values in (given if isinstance(given, dict) else {"method": given}).items():
            name, listed = vocabulary.option(key), values if isinstance(values, list) else [values]
            if not listed:
                raise InputError(f"{name} needs at least one value")
            allowed[name] = [vocabulary.value(name, value) for value in listed]
        return cls(allowed)

    def pick(self, entries: Iterable[Entry]) -> list[Entry]:
        return [
            entry
            for entry in entries
            if all(entry.options.get(name) in values for name, values in self.allowed.items())
        ]
