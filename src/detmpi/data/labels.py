"""Turn a file's labels into the targets of a problem, once for the whole file."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.data.messages import file_error
from detmpi.data.rows import Source
from detmpi.data.table_layout import column

# What a problem wants its labels as: ±1, class numbers from 0, or the numbers in the file.
# A user's objective does not say, and gets signs for two classes and numbers otherwise.
Targets = Literal["signs", "classes", "numbers", "signs or numbers"]
MOST_CLASSES = 10_000


def name(label: object) -> str:
    """As it is printed and stored: 1.0 is 1, and −0.0 is 0."""
    if isinstance(label, float):
        return np.format_float_positional(label + 0, trim="-")
    return str(label)


def names(source: Source) -> list[str]:
    return [name(label) for label in source.rows.classes.tolist()]


def listing(source: Source) -> str:
    shown = [name(label) for label in source.rows.classes[:20].tolist()]
    return ", ".join(shown) + (", ..." if len(source.rows.classes) > 20 else "")


def _spelled_as(classes: Array, label: str) -> str:
    """A label that the user typed, as `name` has it: +1 and 1.0 both find the class 1."""
    try:
        return name(float(label)) if classes.dtype.kind == "f" else label
    except ValueError:
        return label


def targets(wanted: Targets, source: Source, positive: Sequence[str] | None) -> Floats:
    """The target for each class. Numbers that stay as they are come as `classes` itself."""
    classes = source.rows.classes
    if wanted == "classes":
        return _class_numbers(source, positive)
    are_words = classes.dtype.kind != "f"
    if wanted == "signs or numbers":
        wanted = "signs" if are_words or len(classes) == 2 else "numbers"
    if wanted == "signs" or positive is not None or np.array_equal(classes, [-1, 1]):
        return signs(source, positive)
    if are_words:
        raise file_error(
            source.path,
            f"a regression needs numbers, and the labels{_where(source)} are text "
            f"({listing(source)}); --positive names those that become +1, and the rest become -1",
        )
    return classes


def _class_numbers(source: Source, positive: Sequence[str] | None) -> Floats:
    count = len(source.rows.classes)
    if positive is not None or count <= 2:
        return (signs(source, positive) + 1) / 2
    if count > MOST_CLASSES:
        cause = f"{count:,} different labels are no classes; the limit is {MOST_CLASSES:,}"
        raise file_error(source.path, cause)
    return np.arange(count, dtype=float)


def _where(source: Source) -> str:
    layout = source.rows.layout
    return f" in {column(layout.names, layout.label)}" if layout else ""


def signs(source: Source, positive: Sequence[str] | None) -> Floats:
    """±1 for each class."""
    rows, path, where = source.rows, source.path, _where(source)
    if len(rows.classes) == 1:
        raise file_error(path, f"only one class{where}: every row has the label {listing(source)}")
    if positive is None:
        if len(rows.classes) > 2:
            advice = ", or another --label-column" if where else ""
            raise file_error(
                path,
                f"more than two classes{where} ({len(rows.classes):,}: {listing(source)}); name "
                f"the positive ones with --positive{advice}",
                line=int(np.sort(rows.first_lines)[2]),  # where the third class begins
            )
        return np.array([-1.0, 1.0])
    wanted, present = [_spelled_as(rows.classes, label) for label in positive], names(source)
    if missing := set(wanted) - set(present):
        cause = f"--positive {min(missing)} is none of its labels ({listing(source)})"
        raise file_error(path, cause)
    chosen = np.isin(present, wanted)
    if chosen.all():
        raise file_error(path, "--positive names every label, which leaves only one class")
    return np.where(chosen, 1.0, -1.0)
