"""The options of a job. The command line, config files and Python all use this one table.

A run's name lists the swept options in the order of `Config`'s fields, so keep that order: a
stored job finds its runs by their names.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from detmpi.comm.exchanges import EXCHANGES
from detmpi.compress.catalogue import SKETCHES, is_sketch
from detmpi.core import metric, plugins
from detmpi.core.errors import InputError, did_you_mean
from detmpi.core.options import (
    POSITIVE,
    SHARE,
    Affects,
    Option,
    Plugin,
    Values,
    between,
    flag,
    named_or_plugin,
    option,
)
from detmpi.core.quality import DEFAULT_TARGET
from detmpi.curvature.shapes import SHAPES
from detmpi.curvature.user import ShapeOption
from detmpi.data.messages import MOST_FEATURES
from detmpi.data.options import DataOptions
from detmpi.methods.catalogue import DEFAULT_METHODS, METHODS
from detmpi.problems import catalogue as problems
from detmpi.problems.catalogue import ProblemOptions
from detmpi.store.options import OutputOptions

_is_method, _ANY_METHOD = named_or_plugin(METHODS)
_COMPRESSOR = (lambda name: name == "none" or is_sketch(name)), f"none, {SKETCHES}"
_NO_RACE = {"method", "rounds", "steps", "dataset", "target", "target_metric", "tune"}
_WHITENED = [n for n, m in METHODS.items() if "whitened" in m.rules and m.traits.matrix_step]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Which methods run, and how. --method may give most of these to one method alone.

    An option counts as used by every method, unless `applied` in run/usage.py says otherwise.
    """

    # fmt: off
    method: Any = option(
        DEFAULT_METHODS, Plugin, Affects.STEP,
        f"each is one run: {', '.join(METHODS)} or MODULE:NAME. NAME,key=value,... gives "
        "options or parameters to that method alone", sweep=True,
        valid=(lambda entry: _is_method(entry.partition(",")[0]), _ANY_METHOD))
    shape: Any = option(
        "inverse", Plugin, Affects.STEP,
        f"the matrix W of a det- method's step: {', '.join(SHAPES)}, or a function of L as "
        "MODULE:NAME", sweep=True, valid=named_or_plugin(SHAPES, with_settings=True),
        declared_as=ShapeOption)
    rule: str | Sequence[str] = option(
        "sharp", str, Affects.STEP, "how the step size is found", sweep=True,
        choices=("theorem", "sharp", "printed", "rough"))
    whiten: bool | Sequence[bool] = option(
        False, bool, Affects.STEP,
        f"whitened sketches for {' and '.join(_WHITENED)} (implies sharp)", sweep=True)
    sketch: str | type | Sequence[str | type] = option(
        "rand", Plugin, Affects.STEP,
        f"the compressor: none, {SKETCHES}; MODULE:NAME,key=value,... sets its parameters",
        sweep=True, valid=_COMPRESSOR)
    tau: int | Sequence[int] | None = option(
        None, int, Affects.STEP, "values in a compressed message (default: d/10, rounded up)",
        "TAU", sweep=True, valid=between(1, MOST_FEATURES))
    p: float | Sequence[float] | None = option(
        None, float, Affects.STEP,
        "MARINA's chance of an uncompressed round (default: a message's share of 8d bytes)", "P",
        sweep=True, valid=SHARE)
    eps2: float | Sequence[float] = option(
        0.01, float, Affects.STEP, "the accuracy ε² in the step of dcgd, det-cgd and det-cgd2", "E",
        sweep=True, valid=POSITIVE)
    step_multiplier: float | Sequence[float] = option(
        1.0, float, Affects.RUN, "scales the rule's step", "X", sweep=True, valid=POSITIVE)
    layer_multipliers: Sequence[float] | None = option(
        None, float, Affects.RUN, "scale each layer of a layerwise step", "X", many=True,
        valid=POSITIVE)
    tune: int | None = option(
        None, int, Affects.RUN, "search for each run's multipliers in this many trials", "TRIALS",
        valid=between(3, 1000))
    tune_for: str | None = option(
        None, str, Affects.RUN, "the cost to the target that --tune minimises (default: a client's "
        "bytes)", choices=("bytes", "rounds", "seconds"))
    exchange: str | Sequence[str] = option(
        "gather", str, Affects.RUN, "how messages travel", sweep=True,
        choices=tuple(EXCHANGES))
    wire: str | Sequence[str] = option(
        "float64", str, Affects.STEP, "the numbers in a round's messages", sweep=True,
        choices=("float64", "float32", "float16", "bfloat16"))
    rounds: int | Sequence[int] = option(
        200, int, Affects.RUN, "stop after K rounds", "K", sweep=True, valid=between(1, 10**10))
    steps: int | None = option(
        None, int, Affects.RUN, "stop after N gradient steps of a client, in place of --rounds; "
        "the rate warms up at first, and decays towards step N", "N", valid=between(1, 10**10))
    passes: float | None = option(
        None, float, Affects.RUN, "stop before the round that would read more rows than N passes "
        "over all training rows", "N",
        valid=(lambda value: 0 < value <= 1e12, "above 0, up to 1e12"))
    target: float | Sequence[float] | None = option(
        None, float, Affects.RUN, "stop once the squared gradient norm is T times its first value "
        f"(default: {DEFAULT_TARGET:g}, but none with --method, --rounds, --steps, --dataset, "
        "--tune or --target-metric)",
        "T", sweep=True, valid=POSITIVE)
    target_metric: str | None = option(
        None, str, Affects.RUN, "stop once a loss or score is this good, as in test_loss=2.2 or "
        "test_accuracy=0.45", "NAME=VALUE", valid=(metric.is_metric, metric.FORM))
    downlink: str | type | Sequence[str | type] = option(
        "none", Plugin, Affects.STEP, "compress the step too, with any --sketch (implies sharp)",
        "SKETCH", sweep=True, valid=_COMPRESSOR)
    participation: float | Sequence[float] = option(
        1.0, float, Affects.STEP, "a client's chance to take part in a round (implies sharp)",
        "Q", sweep=True, valid=(lambda value: 1e-6 <= value <= 1, "between 1e-6 and 1"))
    batch: int | Sequence[int] | None = option(
        None, int, Affects.STEP, "rows of a client's minibatch (default: all)", "B", sweep=True,
        valid=between(1, 10**7))
    observe_every: int | None = option(
        None, int, Affects.RUN, "take true gradients and losses only every N-th round, and the "
        "last (default: 1; with --batch, once a pass over the rows; for a network under --steps, "
        "its scores about every 30 steps)", "N", valid=between(1, 10**10))
    smoothness: str | None = option(
        None, str, Affects.STEP,
        "dense, narrow, lowrank:RANK or estimate (default: by size and problem)",
        valid=(re.compile("dense|narrow|estimate|lowrank:[1-9][0-9]{0,5}").fullmatch,
               "dense, narrow, lowrank:RANK with RANK above 0, or estimate"))
    repeats: int = option(
        1, int, Affects.RUN,
        "runs of each method, with other sketches and coins on the same partition", "R",
        valid=between(1, 10_000))
    # fmt: on


@dataclass(frozen=True, kw_only=True)
class Config(OutputOptions, RunOptions, ProblemOptions, DataOptions):
    """What to run. Each field is the option of `detmpi run` with that name; a list is a sweep."""

    # fmt: off
    if_applicable: str | Sequence[str] | None = option(
        None, str, Affects.NOTHING, "options that need not be of use to any run, as when several "
        "jobs share them", "OPTION", many=True)
    # fmt: on
    # The values that stand in for options that were not given. `dataclasses.replace` and a
    # result's `config` pass on every field, and this too, so that those do not become given.
    defaulted: InitVar[Mapping[str, Any] | None] = None

    def __new__(cls, **passed: Any) -> Self:
        """Notes which options were passed, since a data class's `__init__` cannot tell."""
        config, defaulted = super().__new__(cls), passed.get("defaulted") or {}
        vars(config)["_passed"] = frozenset(
            name
            for name, value in passed.items()
            if not (type(value) is type(defaulted.get(name)) and value == defaulted.get(name))
        )
        return config

    def __post_init__(self, _: object) -> None:
        """Checks each value, and puts it into its one form, such as a tuple for a sweep."""
        faults, values = [], vars(self)  # the class is frozen, so its dictionary is written to
        for entry in fields(self):
            if values[entry.name] is None and entry.default is None:
                continue
            try:
                values[entry.name] = OPTIONS[entry.name].clean(values[entry.name])
            except InputError as error:
                faults.append(f"{flag(entry.name)} {error}")
        if faults := faults or _conflicts(self):
            raise InputError("; ".join(faults))
        excused = tuple(map(option_name, self.if_applicable or ()))
        values["if_applicable"] = excused or None
        unset = OPTIONS.keys() - values.pop("_passed")
        values["defaulted"] = Values(
            {name: values[name] for name in OPTIONS if name in unset and values[name] is not None}
        )
        if self.resume and "problem" not in self.given:  # the file will say which it is
            return
        if faults := [fault for name, fault in self.unread().items() if name not in excused]:
            raise InputError("; ".join(faults))

    @property
    def given(self) -> set[str]:
        """The options that the user set, even to their defaults."""
        values = vars(self)
        return {n for n in OPTIONS if values[n] is not None and n not in values["defaulted"]}

    def unread(self) -> dict[str, str]:
        """The given options that its problem does not read, each with a message."""
        problem = str(self.problem)
        names = problems.OPTIONS.keys() - problems.declaration(problem).options
        if not problems.declaration(problem).targets:  # it is generated, in --features dimensions
            names |= {name for name in OPTIONS if OPTIONS[name].affects is Affects.DATA}
            names = names - {"features"} | {"validation"}
        found = {n: f"--problem {problem} takes no {flag(n)}" for n in sorted(names & self.given)}
        of_files = [n for n in sorted(self.given) if OPTIONS[n].affects is Affects.DATA]
        return {n: f"--dataset takes no {flag(n)}" for n in of_files if self.dataset} | found

    def with_defaults(self, **values: Any) -> Self:
        """With these values for options that were not given, which stay so."""
        values = {name: value for name, value in values.items() if name not in self.given}
        return replace(self, **values, defaulted={**vars(self)["defaulted"], **values})

    def with_default_target(self) -> Self:
        """The default methods race, so each may stop at the target by which it is ranked."""
        return self if self.given & _NO_RACE else self.with_defaults(target=DEFAULT_TARGET)

    def overridden(self, **values: Any) -> Self:
        """With these options given."""
        defaulted = {n: value for n, value in vars(self)["defaulted"].items() if n not in values}
        return replace(self, **values, defaulted=defaulted)

    def stored(self) -> dict[str, Any]:
        """The keywords that make this config again, for JSON."""
        return asdict(self) | {"defaulted": dict(vars(self)["defaulted"])}


def _conflicts(config: Config) -> list[str]:
    both = config.resume and config.force
    checks = problems.conflicts(config) | {
        "--tune-for needs --tune": config.tune_for and not (config.tune or config.resume),
        "give --target or --target-metric, not both": config.target and config.target_metric,
        "--resume needs --out": config.resume and config.out is None,
        "--resume continues a file and --force replaces it; choose one": both,
    }
    return [message for message, failed in checks.items() if failed]


OPTIONS: dict[str, Option] = {entry.name: entry.metadata["option"] for entry in fields(Config)}


def plugin_names(config: Config) -> dict[str, list[str]]:
    """The values of each option that may name a plug-in."""
    return {
        name: np.atleast_1d(getattr(config, name) or ()).tolist()
        for name, declared in OPTIONS.items()
        if declared.kind is Plugin
    }


def name_plugins_as(agreed: Config, own: Config) -> None:
    """Let the names that all ranks agreed on stand for the objects in this rank's config."""
    for theirs, ours in zip(plugin_names(agreed).values(), plugin_names(own).values(), strict=True):
        for reference, mine in zip(theirs, ours, strict=False):
            plugins.alias(reference, mine)


def option_name(key: str) -> str:
    """The field that a key of a config file means."""
    name = key.replace("-", "_")
    if name not in OPTIONS:
        raise InputError(f"unknown option {key!r}{hint(name, OPTIONS)}")
    return name


def hint(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown option or key. It may be right somewhere else."""
    name, known = word.lstrip("-").replace("-", "_"), list(known)
    if name.rpartition("_")[2] in ("epoch", "epochs"):
        return "; --passes N stops after N passes over the rows, and --steps N after N steps"
    name = "lr" if name == "learning_rate" else name
    if name in known:
        return f"; did you mean {name!r}?"
    owners = [method for method, own in METHODS.items() if name in own.parameters]
    if owners and not any(one.startswith(word) for one in known):
        return f"; {name} is a method's parameter, as in --method {owners[0]},{name}=VALUE"
    return did_you_mean(word, known)


def by_name(table: Mapping[str, Any]) -> dict[str, Any]:
    """With _ for - in its keys, so that a later table's key displaces an earlier one's."""
    named = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in named:
            raise InputError(f"{key} is set twice, once with - and once with _")
        named[name] = value
    return named


def read_toml(path: str | Path) -> dict[str, Any]:
    import tomllib  # only the server reads files

    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write `name = value`, with text in 'single "
            "quotes', lists in [brackets] and decimal points"
        ) from None
    if not table:
        raise InputError(f"{path} is empty: it sets no option")
    return table
