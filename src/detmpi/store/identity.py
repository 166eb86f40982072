"""Whether two results, or a result and a job, are of the same data."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from detmpi.data.table_layout import one_hot_columns
from detmpi.store import migrate

# The facts that decide which values a test set has, once its file and the training set are alike.
_OF_TEST_DATA = {
    "index_base",
    "label_column",
    "header_line",
    "left_out_lines",
    "delimiter",
    "thousands_columns",
    "missing",
}


def identity(facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """What two results share if they trained on the same rows, columns and labels.

    `facts` are a result's /data, and `config` its stored options.
    """
    return {
        "sha256": facts.get("sha256"),
        "label column": migrate.LabelColumn.of(facts, config),
        "columns left out": ", ".join(json.loads(facts.get("left_out_columns", "{}"))) or "none",
        "one-hot columns": ", ".join(json.loads(facts.get("one_hot_columns", "{}"))) or "none",
        "columns with thousands separators": facts.get("thousands_columns", "[]"),
        "missing values": facts.get("missing") or "none",
        "rows": facts["shape"][0],
        "features": facts["shape"][1],
        "nonzeros": facts.get("nonzeros"),
        "first index": facts.get("index_base", 0),
        "labels": facts.get("label_mapping"),
        "scale": facts.get("scale", "none"),
    }


def differences(
    facts: Mapping[str, Any], stored: Mapping[str, Any], stored_config: Mapping[str, Any]
) -> list[str]:
    """How today's data, with these `facts`, differs from a stored result's. Empty if alike."""
    found = [
        f"{option} differs ({name} {stored.get(name)}, now {facts.get(name)})"
        for name, option in (("sha256", "--data"), ("test_sha256", "--test-data"))
        if stored.get(name) != facts.get(name)
    ]
    if found:
        return found
    test_before, test_now = (json.loads(f.get("test_reading", "{}")) for f in (stored, facts))
    if test_now.get("respelled") != test_before.get("respelled"):
        found.append("some categories of --test-data were matched otherwise")
    if any(test_now.get(name) != test_before[name] for name in test_before.keys() & _OF_TEST_DATA):
        found.append(f"--test-data was read as {stored['test_reading']}")
    if stored.get("delimiter") not in (None, facts.get("delimiter")):
        found.append(f"--delimiter was {stored['delimiter']!r}")
    before, now = identity(stored, stored_config), identity(facts, stored_config)
    was, label = before["label column"], now["label column"]
    if was != label:  # all else then differs too
        return [
            f"the label was {was.described()} and is now {label.described()}; "
            f"--label-column {shlex.quote(was)} keeps it"
        ]
    if before["one-hot columns"] not in ("none", now["one-hot columns"]):
        columns = shlex.join(one_hot_columns(stored))
        return [f"other columns were one-hot; --one-hot {columns} keeps them"]
    found += [
        f"the data's {name}: {_brief(before[name])} then, {_brief(now[name])} now"
        for name in now
        if before[name] != now[name]
    ]
    return found + migrate.misreadings(stored, facts, found)


def _brief(value: object) -> str:
    return textwrap.shorten(str(value), 80, placeholder=" ...")
