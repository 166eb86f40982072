import pytest

from detmpi.report.model import Demand, break_even


def test_the_model_adds_the_links_time_to_the_compute(result, report):
    def modelled(*options):
        rows = report(result, "--target", 1e-4, "--clients", 1024, *options)["contests"][0][
            "modelled"
        ]
        return {row["label"]: row for row in rows}

    entries = report(result, "--target", 1e-4)["contests"][0]["entries"]
    [rounds] = [e["to_target"]["rounds"] for e in entries if e["label"] == "gd multiplier=1"]
    free = modelled("--latency", "0s", "--bandwidth", "1e9TB")["gd multiplier=1"]["seconds"]
    slow = modelled("--latency", "1ms", "--bandwidth", "8Mbit")["gd multiplier=1"]["seconds"]
    assert slow - free == pytest.approx(rounds * (2 * 10 * 1e-3 + (1023 + 10) * 72 / 1e6))

    verdict = modelled("--latency", "1ms", "--bandwidth", "8Mbit")["det-marina multiplier=1"][
        "compression_pays"
    ]
    assert verdict.startswith(("below", "never", "always", "above"))


def test_break_even_is_where_both_take_the_same_time():
    whole = Demand(1, 5e6, 1e6)
    assert break_even(Demand(3, 1e6, 2.5e6), whole) == "below 10 Mbit/s"
    assert break_even(Demand(3, 5e6, 2e6), whole) == "never"
    assert break_even(Demand(1, 1e6, 1e6), whole) == "always"
