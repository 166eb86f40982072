"""Rankings and scaling as LaTeX tables that need no package."""

import re
import unicodedata
from collections.abc import Mapping
from math import inf, isfinite
from string import ascii_lowercase

from detmpi.report.analysis import remarks
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import SCORES
from detmpi.report.analysis.report import Report
from detmpi.report.analysis.scaling import ScalingCurve
from detmpi.report.analysis.variants import Variant
from detmpi.report.render import conditions, ranking, scaling, steps

_COSTS = "client_bytes", "rounds", "rows_read"
_COLUMNS = "label", *_COSTS, "loss", "validation_loss", "test_accuracy"  # few, for a narrow page
_FOOTNOTES = [first + second for first in ("", *ascii_lowercase) for second in ascii_lowercase]
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LOWER = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LOWER += " pi rho sigma tau upsilon phi chi psi omega"
_UPPER = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_GREEK = zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", f"{_LOWER} {_UPPER}".split(), strict=True)
_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()},
    **{letter: f"$\\{name}$" for letter, name in _GREEK},
    **{"`": "{`}", '"': '\\texttt{"}', "µ": "$\\mu$", "−": "$-$"},
    **{letter: letter for letter in "ßæÆøØłŁœŒ"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escape(text: str) -> str:
    written = "".join(map(_character, unicodedata.normalize("NFC", text)))
    written = re.sub("-(?=-)", "-{}", written)  # LaTeX joins two hyphens into a dash
    # A leading * or [ would be read as an argument of the \\ that ends the row before.
    return re.sub(r"^\s*(?=[*\[])", "{}", written)


def _character(sign: str) -> str:
    """A character that pdfLaTeX's own fonts lack is given by its number."""
    if sign in _ESCAPES or " " <= sign <= "~":
        return _ESCAPES.get(sign, sign)
    base, *accents = list(unicodedata.normalize("NFD", sign))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[U+{ord(sign):04X}]}}"


def text(report: Report, names: Mapping[str, str]) -> str:
    """Tables of each comparison, each scaling curve and the guarantees. `names` replace labels."""
    rankings = [_table(comparison, names) for comparison in report.comparisons]
    bounds = [_guarantees(comparison, names) for comparison in report.comparisons]
    return "\n".join(filter(None, [*rankings, of_scaling(report, names), *bounds]))


def _guarantees(comparison: Comparison, names: Mapping[str, str]) -> str:
    table = steps.guarantee_table(comparison)
    rows = [list(map(escape, [names.get(label, label), *cells])) for label, *cells in table.rows]
    caption = [f"{comparison.title}.", table.note, *ranking.medians_note(comparison)]
    aligned = "l" + "r" * (len(table.header) - 1)
    return _floating(list(map(escape, caption)), aligned, table.header, rows) if rows else ""


def of_scaling(report: Report, names: Mapping[str, str]) -> str:
    return "\n".join(_scaling(curve, names) for curve in report.scaling)


def _scaling(curve: ScalingCurve, names: Mapping[str, str]) -> str:
    table, variant = scaling.table(curve), curve.variant
    title = table.title
    if variant.label in names:
        title = title.replace(f"of {variant.plain_label}", f"of {names[variant.label]}", 1)
    caption = [f"{title}.", scaling.NOTE, *scaling.explained_marks([curve])]
    rows = [list(map(escape, row)) for row in table.rows]
    return _floating(list(map(escape, caption)), "r" * len(table.header), table.header, rows)


def _table(comparison: Comparison, names: Mapping[str, str]) -> str:
    measure = comparison.target.measure  # a score that ranks takes the training loss's place
    columns = [measure if name == "loss" and measure in SCORES else name for name in _COLUMNS]
    table, ranked = ranking.table(comparison, columns), comparison.ranked()
    # Remarks become footnotes, except those about times, which this table does not show.
    shown = [
        r for variant in ranked for r in variant.remarks if not r.startswith(remarks.ABOUT_TIMES)
    ]
    letters = dict(zip(dict.fromkeys(shown), _FOOTNOTES, strict=False))
    rows = []
    for number, (variant, (label, *cells)) in enumerate(zip(ranked, table.rows, strict=True)):
        row = [escape(names.get(label, label))]
        if own := [sign for remark, sign in letters.items() if remark in variant.remarks]:
            row[0] += f"\\textsuperscript{{{','.join(own)}}}"
        for column, cell in enumerate(map(escape, cells), 1):
            row.append(f"\\textbf{{{cell}}}" if table.is_best(number, column) else cell)
        rows.append(row)
        if any(spread := [_range(variant, heading) for heading in table.header]):
            rows.append([cell and f"{{\\scriptsize {cell}}}" for cell in spread])
    caption = [f"{comparison.title}.", f"{table.title}.", ranking.CLIENT_NOTE]
    caption += ranking.medians_note(comparison)
    if len(rows) > len(ranked):
        caption.append("Below each is the range over seeds and repeats.")
    caption += conditions.sentences(comparison, names) + ranking.caveats(comparison)
    legend = [
        f"\\textsuperscript{{{sign}}}{escape(_worded(remark))}." for remark, sign in letters.items()
    ]
    aligned = "l" + "r" * (len(table.header) - 1)
    return _floating([*map(escape, caption), *legend], aligned, table.header, rows)


def _worded(remark: str) -> str:
    """A paper's reader would take the bare mark for a claim about the method."""
    return remark.replace("no guarantee", "no guarantee checked by detmpi")


def _range(variant: Variant, heading: str) -> str:
    """Of its runs' values in that column. A miss costs infinitely much."""
    name, column = next((n, c) for n, c in ranking.COLUMNS.items() if c.heading == heading)
    if len(variant.runs) < 2 or column.show is None:
        return ""
    values = [run.to_target[name] if name in _COSTS else run.last(name) for run in variant.runs]
    if not (finite := list(filter(isfinite, values))):
        return ""
    low, high = (escape(column.show(end(finite))) for end in (min, max))
    if inf in values:
        return f"{low}--$\\infty$"
    return "" if low == high and name not in _COSTS else f"{low}--{high}"


def _floating(caption: list[str], aligned: str, header: list[str], rows: list[list[str]]) -> str:
    """All but the header are LaTeX already."""
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        f"\\caption{{{' '.join(caption)}}}",
        r"\smallskip",
        f"\\begin{{tabular}}{{{aligned}}}",
        r"\hline",
        " & ".join(map(escape, header)) + r" \\",
        r"\hline",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
