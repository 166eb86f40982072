"""The steps of `Job` that can refuse it, as far as they are cheap."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from detmpi.config import OPTIONS, Config
from detmpi.core import plugins
from detmpi.core.errors import InputError
from detmpi.core.options import Affects
from detmpi.problems.catalogue import declaration
from detmpi.run.plan import Plan
from detmpi.run.resume.checks import continued_config
from detmpi.run.setup.code import references
from detmpi.store.reader import read

if TYPE_CHECKING:
    from detmpi.run.rehearsal.sample import SampledData

_OF_SAMPLE = [
    name
    for name, option in OPTIONS.items()
    if option.affects in (Affects.SOURCE, Affects.DATA, Affects.OBJECTIVE)
]


class Rehearsal:
    def __init__(self) -> None:
        self._sample: SampledData  # the last one, since a study's neighbours tend to share data
        self._sampled: list[Any] = []

    def check(self, options: dict[str, Any], ranks: int) -> str:
        """Raise what the job would. Returns why some checks are left to the job, if any are."""
        config = _config_to_run(Config(**options))
        plan = Plan(config, ranks, {})
        plan.refuse_unused()
        for reference in references(config):
            plugins.parts_of(reference)
        declaration(str(config.problem)).load()
        try:
            from detmpi.run.rehearsal import sample
        except InputError:  # it loads the MPI library, which may work on compute nodes alone
            return "the MPI library does not load here"
        if config.dataset:
            return "a --dataset is not made here"
        if large := sample.too_large(config):
            return f"{large} is too large to read here"
        if (wanted := [getattr(config, name) for name in _OF_SAMPLE]) != self._sampled:
            self._sample, self._sampled = sample.SampledData(config), wanted
        if self._sample.decided:
            plan = Plan(config, ranks, self._sample.decided)
        self._sample.check_splits(plan.settings)
        if not (problem := self._sample.problem(plan.settings[0])):
            return "a large model, or one of your own, is not built here"
        plan.runs(problem, self._sample.facts["shape"][0])
        return ""


def _config_to_run(given: Config) -> Config:
    if not Path(str(given.out)).exists():
        return given.with_default_target()
    with read(str(given.out)) as earlier:
        return continued_config(given, earlier)
