"""Rows with their origin."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detmpi.data import text
from detmpi.data.rows import Rows


@dataclass(frozen=True)
class Source:
    name: str
    path: Path  # for data without a file, the word that messages call it by
    format: str
    sha256: str
    rows: Rows
    width: int  # may exceed the rows' own
    test: Source | None = None
    warnings: Sequence[str] = ()
    files: Sequence[Path] = ()  # of a folder
    remark: str | None = None
    is_respelled: bool = False  # test data that spells a category otherwise than the training data

    @classmethod
    def of(
        cls, name: str, path: Path, kind: str, sha256: str, rows: Rows, features: int | None
    ) -> Source:
        width = features or rows.shape[1]
        if width < rows.shape[1]:
            raise text.at(path, 0, f"it has {rows.shape[1]:,} columns, past --features {width}")
        return cls(text.storable(name), path, kind, sha256, rows, width)

    @property
    def is_on_disk(self) -> bool:
        return self.format not in ("synthetic", "array", "frame")

    @property
    def origin(self) -> str:
        return text.storable(str(self.path.absolute() if self.is_on_disk else self.path))

    @property
    def paths(self) -> Sequence[Path]:
        """The files that were read."""
        return self.files or [self.path] * self.is_on_disk

    def facts_as_test(self) -> dict[str, str]:
        layout = self.rows.layout
        reading = layout.facts() if layout else {"index_base": self.rows.index_base or 0}
        reading |= {"respelled": True} if self.is_respelled else {}
        return {
            "test_source": self.origin,
            "test_sha256": self.sha256,
            "test_reading": json.dumps(reading),
        }

    @property
    def notes(self) -> list[str]:
        return [f"{self.name}: {said}" for said in (self.remark, self.rows.layout) if said]
