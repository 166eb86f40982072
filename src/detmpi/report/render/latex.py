"""The ranking as a LaTeX table that needs no package."""

import re
import unicodedata
from collections.abc import Mapping
from string import ascii_lowercase

from detmpi.report.analysis import remarks as marks
from detmpi.report.analysis.report import Findings
from detmpi.report.part import Facts
from detmpi.report.render import ranking

_COLUMNS = "label", "client_bytes", "rounds", "loss", "test_accuracy"  # to fit one of two columns
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LOWER = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LOWER += " pi rho sigma tau upsilon phi chi psi omega"
_UPPER = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_GREEK = zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", f"{_LOWER} {_UPPER}".split(), strict=True)
_WRITTEN = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()},
    **{letter: f"$\\{name}$" for letter, name in _GREEK},
    **{"`": "{`}", '"': '\\texttt{"}', "µ": "$\\mu$", "−": "$-$"},
    **{letter: letter for letter in "ßæÆøØłŁœŒ"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escape(text: str) -> str:
    written = "".join(map(_character, unicodedata.normalize("NFC", text)))
    written = re.sub("-(?=-)", "-{}", written)  # or two would be a dash
    return re.sub(r"^\s*(?=[*\[])", "{}", written)  # or the end of the row before would take it


def _character(sign: str) -> str:
    """One that pdfLaTeX's own fonts lack is given by its number."""
    if sign in _WRITTEN or " " <= sign <= "~":
        return _WRITTEN.get(sign, sign)
    base, *accents = list(unicodedata.normalize("NFD", sign))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[U+{ord(sign):04X}]}}"


def text(found: Findings, names: Mapping[str, str]) -> str:
    """A table for each contest. `names` replace labels."""
    return "\n".join(_table(contest, names) for contest in found["contests"])


def _table(contest: Facts, names: Mapping[str, str]) -> str:
    table, entries = ranking.table(contest, _COLUMNS), contest["entries"]
    timeless = [m for e in entries for m in e["marks"] if not m.startswith(marks.ABOUT_TIMES)]
    letters = dict(zip(dict.fromkeys(timeless), _letters(), strict=False))
    rows = []
    for number, (entry, (label, *cells)) in enumerate(zip(entries, table.rows, strict=True)):
        own = ",".join(sign for mark, sign in letters.items() if mark in entry["marks"])
        row = [escape(names.get(label, label)) + f"\\textsuperscript{{{own}}}" * bool(own)]
        for column, cell in enumerate(map(escape, cells), 1):
            row.append(f"\\textbf{{{cell}}}" if table.is_best(number, column) else cell)
        rows.append(" & ".join(row) + r" \\")
    caption = [f"{contest['title']}.", f"{table.title}.", ranking.CLIENT, *ranking.repeats(contest)]
    legend = [f"\\textsuperscript{{{sign}}}{escape(mark)}." for mark, sign in letters.items()]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        f"\\caption{{{' '.join([*map(escape, caption + contest['caveats']), *legend])}}}",
        r"\smallskip",
        f"\\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\hline",
        " & ".join(map(escape, table.header)) + r" \\",
        *(r"\hline", *rows, r"\hline"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _letters() -> list[str]:
    return [first + second for first in ("", *ascii_lowercase) for second in ascii_lowercase]
