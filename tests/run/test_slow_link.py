"""Advice when observation swamps the link, from given times."""

import pytest

from detmpi.run.rounds.slow_link import SlowLink


def advice(*blocks):
    link = SlowLink()
    for block in blocks:
        link.add(*block)
    return link.advice()


def test_the_advised_interval_makes_observation_a_tenth_of_the_rounds():
    # A round takes 1/64 s and an observation 1/4 s, however often that is taken now.
    for rounds in 8, 16:
        assert "--observe-every 160`" in advice(*[(rounds, rounds / 64, 8, 2.0)] * 2)


@pytest.mark.parametrize(
    "block",
    [(100, 0.01, 100, 1.9), (100, 10.0, 100, 19.0), (2, 0.01, 2, 60.0)],
    ids=["brief", "as slow as the rounds", "too early to tell"],
)
def test_no_advice(block):
    assert advice(block) is None
