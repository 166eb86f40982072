"""A file of any format answers as one of today's does."""

import h5py
import numpy as np
import pytest
from support import TESTS

import detmpi
from detmpi.store import migrate

FIXTURES = TESTS / "fixtures"


def test_a_run_of_the_first_release_has_todays_datasets_and_attributes():
    path = FIXTURES / "format-1.h5"
    with detmpi.read(path) as result, h5py.File(path) as file:
        run, stored = result.runs["det-dasha"], file["runs/det-dasha"]
        assert "client_bytes" not in stored
        assert all(path in run for path in migrate.DERIVED)
        sent = stored["bytes/uplink"][()].sum(axis=0) / stored.attrs["clients"]
        np.testing.assert_array_equal(run["client_bytes"], sent + stored["bytes/downlink"][0])
        np.testing.assert_array_equal(run["seconds/wait"], 0 * stored["seconds/uplink"][()])
        assert set(run["rows_read"]) == {result.data["shape"][0]}
        assert (run.attributes["bounded"], result.data["partition_version"]) == (True, 1)


def test_a_summarised_run_gets_no_series_by_rank():
    with detmpi.read(FIXTURES / "format-2.h5") as result:
        for run in result.runs.values():
            with pytest.raises(detmpi.InputError, match="summaries over ranks"):
                run["seconds/wait"]
