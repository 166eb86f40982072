"""Name entries by what tells them apart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from detmpi.report.analysis.objectives import DEFAULTS
from detmpi.store.schema import layer_multipliers

if TYPE_CHECKING:
    from detmpi.report.analysis.comparison import Entry

# An option that merely follows from others, as the default p does from τ, is not named.
_CAUSES = {
    "tau": ["sketch"],
    "p": ["sketch", "tau", "batch"],
    "rule": ["whiten", "downlink", "participation", "batch"],
    "smoothness": ["downlink"],
    "code": ["sketch", "downlink"],
}
_AS_OPTION = {"max_rounds": "rounds", "multiplier": "step_multiplier"}


def written(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def name(kin: Sequence[Entry]) -> None:
    """Label the entries of one method, and note which options vary among them."""
    values = defaultdict(set)
    for entry in kin:
        for key, value in _settings(entry):
            values[key].add(value)
    one_file = len({entry.tracks[0].result.path for entry in kin}) == 1
    for variant, entry in enumerate(kin):
        entry.variant = variant
        entry.varying = [key[0] for key, _ in _settings(entry) if len(values[key]) > 1]
        entry.label = _label(entry, one_file, {n: written(v) for n, v in entry.options.items()})
    # Rarely more is needed: all digits, then the run's file, then its name.
    for entry in _namesakes(kin):
        entry.label = _label(entry, one_file, _exact(entry))
    for entry in _namesakes(kin) * (not one_file):
        entry.label += f" {entry.tracks[0].result.path}"
    for entry in _namesakes(kin):
        entry.label += f" {entry.tracks[0].name}"


def _exact(entry: Entry) -> dict[str, Any]:
    """Its options, with the multiplier unrounded."""
    facts = entry.tracks[0].facts
    if facts.get("tuning"):
        return entry.options
    factors = [facts.get("step_multiplier", 1) * own for own in layer_multipliers(facts) or [1]]
    return entry.options | {"multiplier": " ".join(f"{factor:.12g}" for factor in factors)}


def _settings(entry: Entry) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """((an option, the values of its causes), its value), for those that apply."""
    for option, value in _exact(entry).items():
        if value is not None:
            yield (option, *map(entry.options.get, _CAUSES.get(option, ()))), value


def _label(entry: Entry, one_file: bool, shown: Mapping[str, Any]) -> str:
    """The method, with the options that its run's name holds or that set it apart from its kin."""
    track = entry.tracks[0]
    in_name = {part.partition("=")[0].replace("-", "_") for part in track.name.split(",")[1:]}

    def is_named(key: str) -> bool:
        option = _AS_OPTION.get(key, key)
        of_job = track.result.config.get(option)
        if isinstance(of_job, list) and len(of_job) > 1:
            return key in entry.varying
        is_usual = one_file and option in DEFAULTS and option not in in_name
        return option in in_name or (key in entry.varying and not is_usual)

    words = [entry.options["method"], *["whitened"] * bool(entry.options["whiten"])]
    words += [
        f"{key}={shown[key]}"
        for key, value in entry.options.items()
        if key not in ("method", "whiten") and value is not None and is_named(key)
    ]
    return " ".join(words)


def _namesakes(entries: Sequence[Entry]) -> list[Entry]:
    counts = Counter(entry.label for entry in entries)
    return [entry for entry in entries if counts[entry.label] > 1]
