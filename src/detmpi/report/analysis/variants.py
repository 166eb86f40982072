"""Pool the repeats of each variant of a method, and label the variants by what tells them apart."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from detmpi import config
from detmpi.core.formatting import counted
from detmpi.core.options import Affects
from detmpi.report.analysis import environments, remarks, timing
from detmpi.report.analysis.curves import MEASURES, Curves, fill_in_kernels
from detmpi.report.analysis.environments import Environment
from detmpi.report.analysis.objectives import DEFAULTS, TASK_OPTIONS, option_of
from detmpi.store.schema import hashable, layer_multipliers, multipliers, stored_parameters

TUNED = "tuned"  # in place of a value that each seed searches for anew

_RENAMED = {"step_multiplier": "multiplier", "rounds": "max_rounds"}
# The options that make a variant, as {the variant's name for it: its name in Config}.
CONFIG_NAMES = {
    _RENAMED.get(name, name): name
    for name, option in config.OPTIONS.items()
    if option.affects in (Affects.STEP, Affects.RUN)
    if name not in ("method", "layer_multipliers", "repeats")
}
SETTINGS = (*CONFIG_NAMES, "seed")  # seeds deal out the rows, and draw a network's start
OPTIONS = (*CONFIG_NAMES, "ranks")

# A label leaves out an option that merely follows from others, as the default p does from τ.
_FOLLOWS_FROM = {
    "tau": ["sketch"],
    "p": ["sketch", "tau", "batch"],
    "rule": ["whiten", "downlink", "participation", "batch"],
    "smoothness": ["downlink"],
    "code": ["sketch", "downlink"],
    "observe_every": ["batch"],
}
# What it means if one of these is not set. For any other option, it means that it does not apply.
_UNSET = {"batch": "all", "target": "none", "tune": "no", "estimate_rows": "all"}
_UNSET |= {"steps": "none", "target_metric": "none"}


@dataclass(eq=False)
class Variant:
    """A method with its options: one row of a ranking, and one line of a chart.

    Its runs differ only in seed or repeat, and its numbers are their medians.
    """

    options: dict[str, Any]  # the method, OPTIONS and its parameters; None where one does not apply
    runs: list[Curves]
    label: str = ""
    plain_label: str = ""  # without where it ran
    number: int = 0  # its place among the variants of its method
    varying: list[str] = field(default_factory=list)  # the options that differ among those
    of_its_job: list[str] = field(default_factory=list)  # those in which jobs of the ranking differ
    named: list[str] = field(default_factory=list)  # those in its label
    unnamed: str = ""  # what else a user chose for it, and not for all in the ranking

    @property
    def method(self) -> str:
        return self.options["method"]

    def setting(self, name: str) -> Any:
        """Its value of one of SETTINGS; None if that does not apply."""
        if name == "tau" and self.options["sketch"] == self.options["downlink"] == "none":
            return None  # files hold d
        if name == "seed":
            return ",".join(map(str, sorted({run.attributes["seed"] for run in self.runs})))
        if name == "tune_for" and self.options["tune"]:
            return tuned_for(
                max((run.attributes for run in self.runs), key=lambda one: "tuned_for" in one)
            )
        return _UNSET.get(name) if self.options[name] is None else self.options[name]

    def asked_of_job(self, name: str) -> Any:
        """What its job was given for one of CONFIG_NAMES; None if nothing but the default."""
        given, option = self.runs[0].result.config, CONFIG_NAMES[name]
        if name == "multiplier" and given.get("layer_multipliers"):
            return hashable([given[option], given["layer_multipliers"]])
        value = hashable(given.get(option))
        is_default = value in (DEFAULTS[option], (DEFAULTS[option],))
        return None if is_default or option in given.get("defaulted", ()) else value

    def is_chosen(self, name: str) -> bool:
        """Whether its job was given this option, and it has a use for that."""
        if name == "seed":
            return bool(self.setting(name) != str(DEFAULTS[name]))
        asked, own = self.asked_of_job(name), self.options[name]
        if asked is None or name == "multiplier":
            return asked is not None
        return own in (asked if isinstance(asked, tuple) else [asked])

    def by_environment(self) -> dict[Environment, list[Curves]]:
        """Its runs in each environment, the commonest first. Times pool only within these."""
        groups = defaultdict(list)
        for run in self.runs:
            groups[run.environment].append(run)
        return dict(sorted(groups.items(), key=lambda item: (-len(item[1]), -item[1][0].ranks)))

    @property
    def timed(self) -> list[Curves]:
        """The runs in the commonest environment, whose times a ranking shows."""
        return next(iter(self.by_environment().values()))

    @property
    def environment(self) -> Environment:
        return self.timed[0].environment

    @cached_property
    def timings(self) -> list[timing.PooledTiming]:
        """In the order of `by_environment`."""
        groups = self.by_environment().values()
        return [timing.pooled([run.timing for run in runs]) for runs in groups]

    @cached_property
    def timing_labels(self) -> list[str]:
        """One for each of `timings`."""
        groups = self.by_environment()
        names = [name for name in environments.telling(groups) if name != "ranks"]
        ranks_differ = len({run.ranks for run in self.runs}) > 1
        return [
            self.label
            + (f" on {counted(runs[0].ranks, 'rank')}" if ranks_differ else "")
            + (f" with {environment.text(names)}" if names else "")
            for environment, runs in groups.items()
        ]

    @cached_property
    def to_target(self) -> dict[str, float]:
        """Each cost, which is infinite if half of the runs missed the target."""
        of_all, of_timed = _median_costs(self.runs), _median_costs(self.timed)
        changes_with_ranks = "seconds", "bytes_both_ways"
        return {
            name: of_timed[name] if name.startswith(changes_with_ranks) and cost < np.inf else cost
            for name, cost in of_all.items()
        }

    @cached_property
    def last(self) -> dict[str, float]:
        """The last value of each measure that all its runs have."""
        return {
            name: _median(run.last(name) for run in self.runs)
            for name in MEASURES
            if all(name in run.points(name) for run in self.runs)
        }

    @property
    def loss_at_target(self) -> float:
        """If no run reached the target: the worse loss at which the gradient became small."""
        runs = [run for run in self.runs if run.reached is not None]
        runs = runs or [run for run in self.runs if run.has_worse_loss]
        return _median(run.loss_at_target for run in runs) if runs else np.nan

    def attribute(self, name: str) -> float:
        return _median(run.attributes.get(name, np.nan) for run in self.runs)

    @cached_property
    def remarks(self) -> list[str]:
        found, where = remarks.of(self.runs), self.by_environment()
        is_mixed = bool(set(environments.telling(where)) - {"ranks"})
        return [*found, "mixed environments"] if is_mixed else found

    @property
    def is_sound(self) -> bool:
        return not self.mostly(lambda run: run.has_failed or run.has_worse_loss)

    def mostly(self, holds: Callable[[Curves], bool]) -> bool:
        """Whether that holds for at least half of its runs."""
        return 2 * sum(map(holds, self.runs)) >= len(self.runs)


def _median(values: Iterable[float]) -> float:
    return float(np.median(list(values)))


def _median_costs(runs: Sequence[Curves]) -> dict[str, float]:
    medians = np.median([list(run.to_target.values()) for run in runs], axis=0)
    return dict(zip(runs[0].to_target, medians.tolist(), strict=True))


def variants(of_ranking: Iterable[Curves]) -> list[Variant]:
    """Still without labels."""
    runs = list(of_ranking)
    fill_in_kernels(runs)
    alike: dict[tuple[Any, ...], list[Curves]] = defaultdict(list)
    for run in runs:
        stored = run.attributes
        # The option `multiplier` is rounded, so its exact value is part of the key too.
        exact = stored.get("step_multiplier"), layer_multipliers(stored)
        options = tuple(_options(run).items())
        alike[options, None if stored.get("tuning") else exact, stored.get("outdated")].append(run)
    return [one for (options, *_), same in alike.items() for one in _pooled(dict(options), same)]


def label(found: Sequence[Variant], on_objective: Sequence[Variant]) -> None:
    """Label the variants of a ranking. `on_objective` are they and those of its other tasks."""
    by_method = defaultdict(list)
    for variant in found:
        by_method[variant.method].append(variant)
    tags_differ = len({variant.environment["tag"] for variant in found}) > 1
    _compare_jobs(found, on_objective)
    for of_method in by_method.values():
        _name_environments(of_method, tags_differ)
        _assign_labels(of_method)


def _compare_jobs(found: Sequence[Variant], others: Sequence[Variant]) -> None:
    """Set `of_its_job`, so that labels name what one job was given and another was not."""
    for name in (name for name in CONFIG_NAMES if name not in TASK_OPTIONS):  # titles have those
        kinds = {(variant.asked_of_job(name), variant.setting(name)) for variant in others}
        for variant in (variant for variant in found if variant.is_chosen(name)):
            asked, own = variant.asked_of_job(name), variant.setting(name)
            if any(other != asked and value not in (own, None) for other, value in kinds):
                variant.of_its_job.append(name)


def _options(run: Curves) -> dict[str, Any]:
    stored = run.attributes
    options = {
        "method": stored["method"],
        **{key: option_of(run.result, run.stored, name) for key, name in CONFIG_NAMES.items()},
        "multiplier": TUNED if stored.get("tuning") else multipliers(stored),
        "max_rounds": stored.get("max_rounds"),
        # `_pooled` fills in these two.
        "ranks": None,
        "code": None,
    }
    searched = dict.fromkeys(stored["tuned"].split(), TUNED)
    parameters = json.loads(stored["parameters"]) | searched
    return options | stored_parameters({"parameters": json.dumps(parameters)}, options)


def _pooled(options: dict[str, Any], runs: list[Curves]) -> Iterator[Variant]:
    """Runs with the same options make one variant, unless they are not all repeats.

    They are not if their tags differ, if a plug-in's code changed in between, or if one seed and
    repeat ran twice: in a copy of a file, or in another environment to compare the two.
    """
    codes = [run.attributes.get("code_sha256", "") for run in runs]
    usual = next(filter(None, codes), "")  # stands in where a file did not record one
    # A run's identity is its code, seed and repeat. A variant has each at most once.
    identities = {
        run: (code or usual, run.attributes["seed"], run.attributes["repeat"])
        for code, run in zip(codes, runs, strict=True)
    }
    placed = {(identity, run.environment) for run, identity in identities.items()}
    tagged = {(identity, where["tag"]) for identity, where in placed}
    compares_environments = len(placed) > len(tagged)

    # A file's runs stay together. It has an identity twice if two values of --method mean the same.
    by_file: dict[tuple[Any, ...], dict[Any, Curves]] = defaultdict(dict)
    copies: Counter[tuple[Any, ...]] = Counter()
    for run, identity in identities.items():
        where = run.environment if compares_environments else run.environment["tag"]
        kind = identity[0], where  # only runs of one kind are pooled
        copy_number = copies[kind, run.result, identity]
        by_file[kind, run.result, copy_number][identity] = run
        copies[kind, run.result, identity] += 1

    # They join the first pool of their kind that has none of their identities, or else start one.
    pools: list[tuple[Any, dict[Any, Curves]]] = []
    for (kind, *_), of_file in by_file.items():
        for pool_kind, pool in pools:
            if pool_kind == kind and pool.keys().isdisjoint(of_file):
                pool.update(of_file)
                break
        else:
            pools.append((kind, of_file))
    for (code, _), pool in pools:
        variant = Variant(options | {"code": code[:8] or None}, list(pool.values()))
        variant.options["ranks"] = variant.timed[0].ranks
        yield variant


def _of_one_job(some: Sequence[Variant]) -> bool:
    """Then only a resume can have put them in other environments, and it compares nothing."""
    return len({variant.runs[0].path for variant in some}) == 1


def _name_environments(of_method: Sequence[Variant], tags_differ: bool) -> None:
    """Add the option `environment`, with what tells theirs apart besides the ranks, if anything."""
    where = {variant.environment for variant in of_method}
    names = [] if _of_one_job(of_method) else environments.telling(where)
    names = [name for name in dict.fromkeys(["tag"] * tags_differ + names) if name != "ranks"]
    for variant in of_method if names else ():
        variant.options["environment"] = variant.environment.text(names)


def tuned_for(winner: Mapping[str, Any]) -> str:
    """What tuning minimised, from the winner's attributes. Earlier releases had no choice."""
    return str(winner.get("tuned_for", "rounds" if winner.get("target", 0) > 0 else "loss"))


def label_text(value: Any) -> str:
    """An option's value, as a label has it."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _assign_labels(of_method: Sequence[Variant]) -> None:
    """Give the variants of one method their `number`, `varying` and `label`."""
    values = defaultdict(set)
    for variant in of_method:
        for key, value in _settings(variant):
            values[key].add(value)
    one_file = _of_one_job(of_method)
    if one_file:
        values.pop(("ranks",))  # so that they do not vary
    for number, variant in enumerate(of_method):
        variant.number = number
        variant.varying = [key[0] for key, _ in _settings(variant) if len(values[key]) > 1]
        rounded = {name: label_text(value) for name, value in variant.options.items()}
        _set_labels(variant, one_file, rounded)
    # Labels that are still equal get all digits, then their file, then their run's name.
    for variant in _with_equal_labels(of_method):
        _set_labels(variant, one_file, _exact_options(variant))
    if not one_file:
        for variant in _with_equal_labels(of_method):
            variant.label += f" {variant.runs[0].path}"
    for variant in _with_equal_labels(of_method):
        variant.label += f" {variant.runs[0].name}"


def _exact_options(variant: Variant) -> dict[str, Any]:
    """With the multiplier unrounded."""
    stored = variant.runs[0].attributes
    if stored.get("tuning"):
        return variant.options
    factors = [stored.get("step_multiplier", 1) * own for own in layer_multipliers(stored) or [1]]
    return variant.options | {"multiplier": " ".join(f"{factor:.12g}" for factor in factors)}


def _settings(variant: Variant) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """For each option that applies: (its name, the values that it follows from), and its value."""
    for option, value in _exact_options(variant).items():
        if value is not None or option == "batch":  # no batch means all rows
            yield (option, *map(variant.options.get, _FOLLOWS_FROM.get(option, ()))), value


def _set_labels(variant: Variant, one_file: bool, shown: Mapping[str, Any]) -> None:
    """The method, with the options that its run's name holds or that set the variant apart."""
    run = variant.runs[0]
    in_name = {part.partition("=")[0].replace("-", "_") for part in run.name.split(",")[1:]}

    def is_named(key: str) -> bool:
        option = CONFIG_NAMES.get(key, key)
        of_job = run.result.config.get(option)
        if key in variant.of_its_job:
            return True
        if key == "multiplier" and "tune" in variant.of_its_job:  # that says it all
            return option in in_name
        if isinstance(of_job, list) and len(of_job) > 1:  # the job swept it
            return key in variant.varying
        # Within one file, a variant that did not name the option has the job's own value.
        is_the_jobs = one_file and option in DEFAULTS
        return option in in_name or (key in variant.varying and not is_the_jobs)

    method = [variant.method, "whitened"] if variant.options["whiten"] else [variant.method]
    words = {
        key: f"{key}={shown[key]}"
        for key, value in variant.options.items()
        if key not in ("method", "whiten", "environment") and value is not None and is_named(key)
    }
    variant.named = [*words, "whiten"]
    where = filter(None, [variant.options.get("environment")])
    variant.label = " ".join([*method, *words.values(), *where])
    variant.plain_label = " ".join([*method, *(words[key] for key in words if key != "ranks")])


def _with_equal_labels(some: Sequence[Variant]) -> list[Variant]:
    counts = Counter(variant.label for variant in some)
    return [variant for variant in some if counts[variant.label] > 1]
