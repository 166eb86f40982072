"""Runs as tidy pandas tables."""

from __future__ import annotations

import json
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

    from detmpi.store.reader import Result, Run


def parameters_of(attributes: Mapping[str, Any], taken: Container[str]) -> dict[str, Any]:
    """The parameters of a run's method. One whose name is taken is called parameter_NAME."""
    return {
        f"parameter_{name}" if name in taken else name: _cell(value)
        for name, value in json.loads(attributes.get("parameters", "{}")).items()
    }


def _cell(value: Any) -> Any:
    """The value in a hashable form, so that pandas can group by it."""
    if isinstance(value, list):
        return tuple(map(_cell, value))
    return json.dumps(value) if isinstance(value, dict) else value


def of_run(run: Run) -> DataFrame:
    """A row for each iterate. Its set-up, options and parameters are repeated in every row."""
    import pandas as pd

    series = pd.DataFrame(run.table())
    arrays = run.small_arrays()
    for name in (name for name in arrays if name.startswith("test_") and name != "test_round"):
        series[name] = pd.Series(arrays[name], index=arrays["test_round"])
    facts = {
        "run": run.name,
        "method": run.attributes["method"],
        "repeat": run.attributes["repeat"],
        "setup_client_bytes": run.setup_client_bytes(),
        "setup_uplink_bytes": arrays["setup/uplink"].sum(),
        "setup_downlink_bytes": arrays["setup/downlink"].sum(),
        "setup_seconds": arrays["setup/seconds"].max(),
        "ranks": run.ranks,
        "tuning": None,
    }
    # The run's own value of an option replaces the job's list of them.
    stored = run.config | run.attributes
    no_columns = *series, "parameters", "defaulted"
    facts |= {name: _cell(value) for name, value in stored.items() if name not in no_columns}
    facts |= parameters_of(run.attributes, [*facts, *series])
    repeated = pd.DataFrame([facts]).loc[[0] * len(series)].reset_index(drop=True)
    return pd.concat([repeated.iloc[:, :3], series, repeated.iloc[:, 3:]], axis=1)


def of_result(result: Result, trials: bool) -> DataFrame:
    import pandas as pd

    runs = [r for r in result.runs.values() if trials or r.attributes.get("tuning") != "trial"]
    return pd.concat(map(of_run, runs), ignore_index=True) if runs else pd.DataFrame()
