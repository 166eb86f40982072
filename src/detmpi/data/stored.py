"""How a stored result's table was read, as the options that read it so again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detmpi.data.identity import column_option, one_hot_columns
from detmpi.data.messages import storable
from detmpi.data.options import READ_OPTIONS
from detmpi.data.readers import formats
from detmpi.data.tables import cells


def reading_options(facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The reading options of `config`, with what its release guessed.

    `facts` are the result's /data, and `config` its stored options.
    """
    given = {name: config[name] for name in READ_OPTIONS if config.get(name) is not None}
    path = Path(facts.get("source", ""))
    # A prepared file has the name of its source, and takes no options. Nothing is guessed any more
    # in results that record their missing values.
    if "missing" in facts or storable(path.name) != facts.get("name"):
        return given
    kind = config.get("format") or formats.by_ending(path)
    if "label_column" not in facts:  # the first release took column 1
        return {"label_column": "1"} | given if kind == "csv" else given

    number, name, line = str(facts["label_column"]), facts["label_name"], int(facts["header_line"])
    guessed: dict[str, Any] = {"label_column": column_option(number, name)}
    is_text = line or (name == number and kind in ("csv", None) and path.is_absolute())
    # One --header holds for every file, so the files must agree. The label's name finds it too.
    test = json.loads(facts.get("test_reading", "{}"))
    may_be_folder = not path.suffix or path.is_dir()
    if is_text and test.get("header_line", line) == line and not (line and may_be_folder):
        guessed["header"] = str(line or "none")
    dropped = given.get("drop_column", ())
    is_named = "1" in dropped or "column:1" in config.get("partition", ())
    if json.loads(facts["left_out_columns"]).get("1") == "1" and not (line or is_named):
        given["drop_column"] = ["1", *dropped]  # row numbers were left out unasked
    if "text" in given.get("one_hot", ()):
        given["one_hot"] = one_hot_columns(facts) or None
    # Such a job cannot go on. This lets its table load, so that the comparison says why.
    if any(map(cells.is_absent, json.loads(facts["label_mapping"]))):
        guessed["missing"] = "drop"
    return guessed | given
