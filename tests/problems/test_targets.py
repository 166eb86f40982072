"""What labels become for each kind of problem, and how a test set scores them."""

import numpy as np
import pytest

import detmpi


def stored_data(tmp_path, **options):
    config = detmpi.Config(**{"method": "gd", "rounds": 1} | options, out=tmp_path / "r.h5")
    with detmpi.read(detmpi.train(config).path) as result:
        return result.data


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({"problem": "softmax"}, 0.5),
        ({"problem": "mlp", "widths": [2, 2]}, 0.5),
        ({"problem": "logistic", "positive": ["a", "c"]}, 0.7),
    ],
)
def test_the_share_of_the_test_sets_commonest_class_is_stored(tmp_path, options, share):
    data = np.eye(6), np.array(list("aaaabc"))
    test_data = np.ones((10, 6)), np.array(list("aabbbccccc"))
    stored = stored_data(tmp_path, data=data, test_data=test_data, **options)
    assert stored["test_commonest_share"] == share
