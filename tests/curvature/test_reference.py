"""Values on which two separate implementations of the formulas agree."""

import json

import numpy as np
import pytest
from support import PAPERS_METHODS, TESTS, real_data

CASES = json.loads((TESTS / "fixtures/reference.json").read_text())
USES_GAP = ("dcgd", "det-cgd", "det-cgd2")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['data']}-{case['clients']}")
def test_reference_values(case, train, monkeypatch):
    from detmpi.curvature.base import Curvature

    seen = {}
    gap = Curvature.gap

    def spy(self):
        seen.update(heterogeneity_gap=gap(self), minimum=self.minimum())
        return seen["heterogeneity_gap"]

    monkeypatch.setattr(Curvature, "gap", spy)
    names = "features", "clients", "partition", "reg", "tau", "p", "rounds", "eps2"
    runs = train(
        data=real_data(case["data"]),
        method=PAPERS_METHODS,
        shape=["identity", "diag", "inverse"],
        rule=["theorem", "sharp", "printed"],
        target=10,  # met at x⁰: only the steps matter here
        **{name: case[name] for name in names},
    )
    ours = {(run["method"], run["shape"], run["rule"]): run for run in runs.values()}
    assert len(ours) == len(case["steps"])
    for step in case["steps"]:
        run = ours[step["method"], step["shape"], step["rule"]]
        tolerance = 1e-4 if step["method"] in USES_GAP else 1e-6
        assert run["step_geomean"] == pytest.approx(step["step_geomean"], rel=tolerance), step
        assert run["momentum"] == pytest.approx(step["momentum"] or np.nan, rel=1e-6, nan_ok=True)
    for key, name in (
        (("gd", "identity"), "largest_eigenvalue_of_L"),
        (("det-gd", "inverse"), "geomean_of_L"),
    ):
        assert 1 / ours[*key, "theorem"]["step_geomean"] == pytest.approx(case[name], rel=1e-6)
    assert seen["minimum"] == pytest.approx(case["minimum"], rel=1e-6)
    assert seen["heterogeneity_gap"] == pytest.approx(case["heterogeneity_gap"], rel=1e-4)

    options = {name: case[name] for name in names[:4]} | {"rounds": 5}
    run = train(data=real_data(case["data"]), method="det-gd", **options)["det-gd"]
    for name, series in case["det_gd_inverse"].items():
        np.testing.assert_allclose(run[name], series, rtol=1e-6, atol=1e-20)
