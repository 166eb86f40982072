"""How a claim names the runs that it is about."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from detmpi import config
from detmpi.core.errors import InputError, did_you_mean
from detmpi.methods.catalogue import METHODS, algorithm
from detmpi.report.analysis.objectives import option_of
from detmpi.report.analysis.variants import OPTIONS, Variant
from detmpi.run import spec

Wanted = dict[str, list[Any]]  # for each of some options, the values that it may have
_TUNED = "tuned parameters"  # stands in a `Wanted` like an option


class Vocabulary:
    """The methods and options that claims on the jobs of these --method values may name."""

    def __init__(self, methods: Iterable[str]) -> None:
        self._methods = {*METHODS, *(text.partition(",")[0] for text in methods)}

    def option(self, key: Any) -> str:
        name, options = str(key).replace("-", "_"), {*OPTIONS, *spec.PER_RUN}
        if name not in options:  # only now, since it imports the user's code
            options |= {own for method in self._methods for own in algorithm(method).parameters}
        return _one_of(options, name, "option")

    def value(self, name: str, value: Any) -> Any:
        # A run without a compressor reports the sketch "none".
        if name not in config.OPTIONS or (name, value) == ("sketch", "none"):
            return value
        option = config.OPTIONS[name]
        try:
            return option.clean(value) if option.many else option.clean_one(value)
        except InputError as error:
            raise InputError(f"{name} {error}") from None

    def method(self, text: Any) -> Wanted:
        """What NAME or NAME,key=value stands for."""
        name = _one_of(self._methods, str(text).partition(",")[0], "method")
        if name == text:
            return {"method": [name]}
        [entry] = spec.entries(config.Config(method=text))
        given = entry.options | entry.parameters | {"method": name}
        if entry.tuned:  # such a parameter has whatever value the search ended at
            given = {key: value for key, value in given.items() if key not in entry.tuned}
            given[_TUNED] = set(entry.tuned)
        return {key: [value] for key, value in given.items()}


def _one_of(names: Collection[str], name: str, kind: str) -> str:
    if name in names:
        return name
    advice = did_you_mean(name, names) or f"; there are {', '.join(sorted(names))}"
    raise InputError(f"no {kind} is called {name!r}{advice}")


def value_of(variant: Variant, name: str) -> Any:
    """None where the option does not apply."""
    if name == _TUNED:
        return set(variant.runs[0].attributes["tuned"].split())
    name = "max_rounds" if name == "rounds" else name  # a run's own `rounds` are those it took
    if name in variant.options or name not in config.OPTIONS:
        return variant.options.get(name)
    run = variant.runs[0]
    return option_of(run.result, run.stored, name)


@dataclass(frozen=True)
class Selector:
    """It picks the runs that fit one of its choices."""

    choices: list[Wanted]

    @classmethod
    def of(cls, given: Any, vocabulary: Vocabulary) -> Selector:
        """A method is short for {method = …}, and a value for a list of one."""
        methods: list[Wanted] = [{}]
        wanted = {}
        for key, values in (given if isinstance(given, dict) else {"method": given}).items():
            name, listed = vocabulary.option(key), values if isinstance(values, list) else [values]
            if not listed:
                raise InputError(f"{name} needs at least one value")
            if name == "method":
                methods = list(map(vocabulary.method, listed))
            else:
                wanted[name] = [vocabulary.value(name, value) for value in listed]
        return cls([wanted | method for method in methods])

    def pick(self, variants: Iterable[Variant]) -> list[Variant]:
        def fits(variant: Variant, wanted: Wanted) -> bool:
            return all(value_of(variant, name) in values for name, values in wanted.items())

        return [variant for variant in variants if any(fits(variant, one) for one in self.choices)]
