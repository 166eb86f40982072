"""The conditions of a ranking in words, for a table that is read without its report."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from detmpi.report.analysis import settings
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.variants import Variant

_SAID_APART = "tune", "tune_for", "max_rounds"
_COMPRESSORS = "sketch", "downlink"  # are given even where a method's defaults chose them


def sentences(comparison: Comparison, names: Mapping[str, str]) -> list[str]:
    """Participation, tuning, budgets, and each option that differs. `names` replace labels."""
    ranked, facts = comparison.ranked(), comparison.objective.facts

    def stated(topic: str, of: Callable[[Variant], str]) -> str:
        """Once for all, or else each value with the rows that have it."""
        having = defaultdict(list)
        for variant in ranked:
            having[of(variant)].append(names.get(variant.label, variant.label))
        if len(having) == 1:
            return f"{topic}: {text}." if (text := next(iter(having))) else ""
        parts = [f"{text} ({', '.join(labels)})" for text, labels in having.items() if text]
        return f"{topic}: {'; '.join(parts)}."

    def budget(variant: Variant) -> str:
        rounds, passes = variant.options["max_rounds"], facts.get("passes")
        length = rounds and f"{rounds:,} rounds"
        if steps := variant.options.get("steps"):
            length = f"{steps:,} steps"
        limits = [length, passes and f"{passes:g} passes over the rows"]
        return " or ".join(filter(None, limits)) or "not recorded"

    differing = settings.differing(ranked)

    def options(variant: Variant) -> str:
        """Those that its row does not name."""
        said = *_SAID_APART, *(() if variant.label in names else variant.named)
        own = {
            name: value
            for name, value in differing[variant].items()
            if name not in said and value not in ("none", False)
            if name in (*_COMPRESSORS, *variant.named) or variant.is_chosen(name)
        }
        return settings.text(own)

    share = facts["participation"]
    found = [
        "Participation: full." if share == 1 else f"Participation: {share:g} a round.",
        stated("Tuning", _tuning),
        stated("Budget", budget),
        stated("Other options that differ", options),
    ]
    return list(filter(None, found))


def _tuning(variant: Variant) -> str:
    if not (trials := variant.options["tune"]):
        return "none"
    return f"{trials:,} trials, by {variant.setting('tune_for').replace('_', ' ')}"
