"""Map a file's labels to ±1, once for the whole file."""

from collections.abc import Sequence

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.data import text
from detmpi.data.source import Source
from detmpi.data.tables.layout import column


def name(label: object) -> str:
    return (
        np.format_float_positional(label + 0, trim="-") if isinstance(label, float) else str(label)
    )


def names(source: Source) -> list[str]:
    return [name(label) for label in source.rows.classes.tolist()]


def listing(source: Source) -> str:
    shown = [name(label) for label in source.rows.classes[:20].tolist()]
    return ", ".join(shown) + (", ..." if len(source.rows.classes) > 20 else "")


def _spelled_as(classes: Array, label: str) -> str:
    try:
        return name(float(label)) if classes.dtype.kind == "f" else label
    except ValueError:
        return label


def signs(source: Source, positive: Sequence[str] | None) -> Floats:
    """±1 for each class."""
    rows, path = source.rows, source.path
    where = f" in {column(rows.layout.names, rows.layout.label)}" if rows.layout else ""
    if len(rows.classes) == 1:
        raise text.at(path, 0, f"only one class{where}: every row has the label {listing(source)}")
    if positive is None:
        if len(rows.classes) > 2:
            raise text.at(
                path,
                int(np.sort(rows.first_lines)[2]),
                f"more than two classes{where} ({len(rows.classes):,}: {listing(source)}); name "
                "the positive ones with --positive" + ", or another --label-column" * bool(where),
            )
        return np.array([-1.0, 1.0])
    wanted, present = [_spelled_as(rows.classes, label) for label in positive], names(source)
    if missing := set(wanted) - set(present):
        cause = f"--positive {min(missing)} is none of its labels ({listing(source)})"
        raise text.at(path, 0, cause)
    chosen = np.isin(present, wanted)
    if chosen.all():
        raise text.at(path, 0, "--positive names every label, which leaves only one class")
    return np.where(chosen, 1.0, -1.0)
