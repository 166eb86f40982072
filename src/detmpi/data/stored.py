"""How a stored result's table was read, as the options that read it so again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detmpi.data import formats, text
from detmpi.data.reading import OPTIONS


def reading_options(facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The reading options of `config`, and the label and header that its release guessed.

    `facts` are the result's /data, and `config` its stored options.
    """
    given = {name: config[name] for name in OPTIONS if config.get(name) is not None}
    path = Path(facts.get("source", ""))
    # A prepared file has the name of its source, and takes no options. Nothing is guessed any more
    # in results that record their missing values.
    if "missing" in facts or text.storable(path.name) != facts.get("name"):
        return given
    kind = config.get("format") or formats.by_ending(path)
    if "label_column" not in facts:  # the first release took column 1
        return {"label_column": "1"} | given if kind == "csv" else given

    number, name, line = str(facts["label_column"]), facts["label_name"], int(facts["header_line"])
    # A number may be another column's name. Names that were not UTF-8 are stored garbled.
    guessed = {"label_column": name if name and "\\x" not in name else number}
    is_text = line or (name == number and kind in ("csv", None) and path.is_absolute())
    # One --header holds for every file, so the files must agree. The label's name finds it too.
    test = json.loads(facts.get("test_reading", "{}"))
    may_be_folder = not path.suffix or path.is_dir()
    if is_text and test.get("header_line", line) == line and not (line and may_be_folder):
        guessed["header"] = str(line or "none")
    return guessed | given
