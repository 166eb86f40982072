"""A folder with a file for each client. Each rank reads only the files of its own clients."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Protocol, TypeVar, cast

from detmpi.data import text
from detmpi.data.readers import files
from detmpi.data.readers.pooled import Outline, PooledRows, add_up
from detmpi.data.reading import Reading
from detmpi.data.source import Source
from detmpi.data.table_layout import Layout, Parsing, Role

MOST_WARNINGS = 5
Part = TypeVar("Part")
Whole = TypeVar("Whole")
_NOT_DATA = re.compile(r"[._].*|(readme|licen[cs]e)(\..*)?|.*(\.md|~)", re.IGNORECASE)


class Readers(Protocol):
    """The ranks that read a folder together."""

    def refuse_idle(self, clients: int) -> None:
        """Raise if there are fewer clients than ranks."""

    def own(self, count: int) -> slice:
        """Which of `count` files this rank reads. The server's include the first."""

    def combine(self, part: Callable[[], Part], whole: Callable[[list[Part]], Whole]) -> Whole:
        """Every rank makes its part, and gets what the server makes of them all."""


class Alone:
    def refuse_idle(self, clients: int) -> None:
        pass

    def own(self, count: int) -> slice:
        return slice(0, count)

    def combine(self, part: Callable[[], Part], whole: Callable[[list[Part]], Whole]) -> Whole:
        return whole([part()])


def listing(folder: Path) -> tuple[list[Path], list[str]]:
    """The clients' files in order, and the names of what else is visible there."""
    with text.opening(folder):
        entries = sorted(folder.iterdir(), key=lambda path: text.natural_order(path.name))
        found = {path: path.is_dir() or _NOT_DATA.fullmatch(path.name) for path in entries}
    if all(found.values()):
        raise text.at(folder, 0, "the folder holds no data file; it needs one for each client")
    others = [path.name for path, is_other in found.items() if is_other and path.name[0] != "."]
    return [path for path, is_other in found.items() if not is_other], others


def sha256(of_files: Iterable[str]) -> str:
    return hashlib.sha256("".join(of_files).encode()).hexdigest()


def read(folder: Path, reading: Reading, like: Layout | None, readers: Readers) -> Source:
    """Collective. The source describes all rows, and holds those of this rank's files."""
    parts: list[Source] = []

    def begin(_: object) -> tuple[list[Path], list[str], Layout | None]:
        paths, others = listing(folder)
        readers.refuse_idle(len(paths))
        parts.append(files.read(paths[0], reading, like))
        return paths, others, parts[0].rows.layout

    paths, others, layout = readers.combine(lambda: None, begin)
    own = readers.own(len(paths))

    def read_own() -> list[Outline]:
        parts.extend(files.read(path, reading, like or layout) for path in paths[own][len(parts) :])
        return list(map(Outline.of, parts))

    def agree(of_ranks: list[list[Outline]]) -> Source | Layout:
        outlines = [outline for some in of_ranks for outline in some]
        return _revived(layout, outlines) or _whole(folder, outlines, others, reading, layout)

    source = readers.combine(read_own, agree)
    if isinstance(source, Layout):
        return read(folder, reading, source, readers)
    rows = cast(PooledRows, source.rows)
    if reading.missing == "mean" and not reading.is_test:
        rows.all_totals = readers.combine(partial(rows.totals_of, parts), rows.add_totals)
    rows.nonzeros, rows.class_sizes, rows.all_peaks = readers.combine(
        partial(rows.hold, parts, own), add_up
    )
    return replace(source, files=paths)


def _revived(layout: Layout | None, outlines: list[Outline]) -> Layout | None:
    """The layout to read all files again with, if a column is empty in the first but not in all."""
    filled = {name for outline in outlines for name in outline.numbers}
    if not layout or not (
        found := [j for j in layout.having(Role.EMPTY) if layout.name(j) in filled]
    ):
        return None
    roles = [Role.NUMBER if j in found else role for j, role in enumerate(layout.roles)]
    return replace(layout, roles=roles)


def _whole(
    folder: Path,
    outlines: list[Outline],
    others: list[str],
    reading: Reading,
    layout: Layout | None,
) -> Source:
    first, name = outlines[0], text.storable(folder.absolute().name)
    for outline in outlines:
        if fault := outline.fault_beside(first):
            raise text.at(outline.path, 0, f"{fault}; a folder's files must be alike")
    digest = sha256(outline.sha256 for outline in outlines)
    rows, parsing = PooledRows(outlines), reduce(Parsing.joined, (o.parsing for o in outlines))
    rows.layout = layout and replace(layout, parsing=parsing)
    source = Source.of(name, folder, first.format, digest, rows, reading.features)
    note = f"{len(outlines):,} files, from {first.path.name} to {outlines[-1].path.name}"
    note += f"; not read: {text.listed(others)}" * bool(others)
    warnings = [warning for outline in outlines for warning in outline.warnings]
    if len(warnings) > MOST_WARNINGS:
        warnings[MOST_WARNINGS:] = [f"{name}: {len(warnings) - MOST_WARNINGS:,} more warnings"]
    return replace(source, remark=note, warnings=warnings)
