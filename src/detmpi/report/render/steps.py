"""A comparison's steps: their guarantees, their spectra, and what tuning made of them."""

from collections.abc import Sequence

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.formatting import counted
from detmpi.report.analysis import guarantees, minimum
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.guarantees import Bound, TunedStep
from detmpi.report.analysis.spectra import Spectra
from detmpi.report.analysis.variants import Variant
from detmpi.report.render import colours
from detmpi.report.render.chart import Axis, ChartLine, LineChart, View
from detmpi.report.render.table import Note, TableColumn, TextTable
from detmpi.store import matrices

_F_STAR = {
    minimum.KNOWN: "f* is the known minimum.",
    minimum.REFERENCE: "f* is from a reference solution.",
    guarantees.LOWER_BOUND: "A lower bound on the loss stands for f*.",
    minimum.LEAST_SEEN: (
        "With ~, the least loss seen stands for f*, as the file has no lower bound, so the "
        "theorem's figure may be larger."
    ),
}
_OF_L = "#e0c200"  # no built-in method with a fixed D has it
_AXES = {
    "d": Axis("eigenvalues of D", log=True, meaning="the step along each eigenvector"),
    "l": Axis("eigenvalues of L", log=True, meaning="the bound on the curvature; 0 is not drawn"),
    "dl": Axis(
        "eigenvalues of DL",
        log=True,
        meaning="the share of the error along each eigenvector that an exact step would remove, "
        "were L the Hessian; 1 is all of it, and above 2 the error grows",
    ),
}


def bound_text(bound: Bound | None) -> str:
    if bound is None:
        return ""
    return f"{'~' if bound.rests_on == minimum.LEAST_SEEN else ''}{bound.value:.2e}"


def bound_note(bounds: Sequence[Bound]) -> str:
    bases = [text for basis, text in _F_STAR.items() if any(b.rests_on == basis for b in bounds)]
    formula = "Bound: 2(f(x0) - f*)/(gm(D) K), which G after K rounds obeys in expectation."
    return " ".join([formula, *bases]) if bounds else ""


def guarantee_table(comparison: Comparison) -> TextTable:
    """Of the variants that have the bound."""
    bounds = {v: found for v in comparison.ranked() if (found := guarantees.pooled_bound(v.runs))}
    texts = {bound.value: bound_text(bound) for bound in bounds.values()}
    columns: list[TableColumn[Variant]] = [
        TableColumn("method", lambda v: v.label),
        TableColumn("K", lambda v: np.median([r.rounds for r in v.runs]), "{:,.0f}".format),
        TableColumn("gm(D)", lambda v: v.attribute("step_geomean"), "{:.4g}".format),
        TableColumn(
            "G",
            lambda v: v.last["g"],
            "{:.2e}".format,
            "the mean of ‖∇f‖² over the K rounds, in the norm of D/gm(D)",
        ),
        TableColumn("bound", lambda v: bounds[v].value, texts.__getitem__),
    ]
    note = bound_note(list(bounds.values()))
    if len(bounds) < len(comparison.variants):
        note += " The other runs have no bound of this form, but may have one of their own."
    return TextTable.of("Guarantees", columns, list(bounds), note, about=lambda v: [v.label])


def tuned_table(comparison: Comparison) -> TextTable:
    times = "{:.3g}x".format
    columns: list[TableColumn[TunedStep]] = [
        TableColumn("method", lambda row: row.variant.label),
        TableColumn("warning", lambda row: "at the edge of the grid" if row.at_edge else ""),
        TableColumn("best step", lambda row: row.best, times, "that of the winning trial"),
        TableColumn(
            "diverged at", lambda row: row.diverged, times, "the shortest step of a trial that did"
        ),
        TableColumn("rule", lambda row: row.rule, meaning="its proven step is 1x"),
    ]
    note = (
        "In multiples of the step that the named rule proves; another rule may prove a longer one. "
        "If each layer has its own step, the longest is given."
    )
    rows = guarantees.tuned_steps(comparison)
    return TextTable.of(
        "Tuned steps", columns, rows, note, lambda row: [row.variant.label], page_only=True
    )


def spectra_views(comparison: Comparison, spectra: Spectra) -> list[View]:
    colour = colours.of([comparison])

    def values(**given: Floats | None) -> dict[str, Floats]:
        positive = {n: np.where(v > 0, v, np.nan) for n, v in given.items() if v is not None}
        return {"number": spectra.numbers, **positive}

    lines = [
        ChartLine(
            variant.label,
            colour[variant],
            values(d=of_d, dl=spectra.products.get(variant)),
            style=variant.number,
            variants=[variant.label],
        )
        for variant, of_d in spectra.steps.items()
    ]
    for style, (kind, (of_l, inverted)) in enumerate(spectra.smoothness.items()):
        name = matrices.MODELS.get(kind, "L")
        inverse = "L⁻¹" if kind == matrices.EXACT else f"the inverse of {name}"
        lines.append(ChartLine(name, _OF_L, values(l=of_l), style=style))
        lines.append(ChartLine(inverse, _OF_L, values(d=inverted), style=style + 1))
    notes = ["Each line is of a variant's first run."] * any(len(v.runs) > 1 for v in spectra.steps)
    if spectra.left_out:
        notes.append(
            f"The spectrum of D is left out for {counted(spectra.left_out, 'variant')}: the file "
            "lacks the matrix, or it is too large."
        )
    if not lines:
        return [Note(note, page_only=True) for note in notes]
    y = {name: axis for name, axis in _AXES.items() if any(name in line.values for line in lines)}
    x = {"number": Axis("place, from the largest")}
    return [LineChart("spectra", "Spectra of the step D and of L", x, y, lines, " ".join(notes))]
