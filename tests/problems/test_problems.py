import tarfile

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import PAPERS_METHODS, real_data

import detmpi
from detmpi.comm.group import Group
from detmpi.core.options import Values
from detmpi.data.load import read
from detmpi.data.shards import Shards
from detmpi.problems import estimate
from detmpi.problems.base import ProblemSpec
from detmpi.problems.linear.models import LeastSquares
from detmpi.problems.neural.mlp import Mlp
from detmpi.problems.quadratic import Quadratic
from detmpi.run.setup.distribute import Data

RNG = np.random.default_rng(1)


def shards(density, rng=RNG):
    rows = rng.normal(size=(21, 30)) * (rng.random((21, 30)) < density)
    return Shards(csr_array(rows), rng.integers(0, 3, 21).astype(float), np.array([0, 9, 21]))


def mlp(shards, **options):
    given = Values(vars(detmpi.Config(problem="mlp", widths=[4, 5])) | {"seed": 0} | options)
    return Mlp.build(ProblemSpec(given, range(2), shards, {"label_mapping": '{"c": 2}'}))


@pytest.mark.parametrize(
    "problem",
    [
        mlp(shards(1), reg=0.01),
        mlp(shards(0.08), reg=0),
        LeastSquares(shards(0.5), 0.1),
        Quadratic(7, 100, 0.9, range(1, 3), 5),
    ],
    ids=["dense mlp", "sparse mlp", "least squares", "quadratic"],
)
def test_gradients_match_finite_differences(problem):
    x = problem.start() + 0.1 * np.random.default_rng(2).normal(size=problem.dimension)

    def value(client, point):
        return client.evaluate(point)[0][0]

    for i, gradient in enumerate(problem.evaluate(x)[1]):
        own = problem.of(i)
        slopes = [(value(own, x + h) - value(own, x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]
        np.testing.assert_allclose(gradient, slopes, atol=1e-7)


@pytest.mark.parametrize("density", [1, 0.08])
def test_a_batch_of_the_network_is_a_shard_of_those_rows(density):
    whole, rows = shards(density), np.array([[0, 3, 3, 8], [11, 1, 2, 5]])
    picked = (rows + whole.offsets[:2, None]).ravel()
    problem = mlp(whole, reg=0.01)
    batches = mlp(Shards(whole.matrix[picked], whole.labels[picked], np.array([0, 4, 8])), reg=0.01)
    points = RNG.normal(size=(2, problem.dimension))
    values, full = problem.evaluate(points[0])
    np.testing.assert_allclose(
        problem.evaluate(points, np.arange(2), rows)[1],
        [batches.evaluate(point)[1][i] for i, point in enumerate(points)],
    )
    np.testing.assert_array_equal(problem.evaluate(points[0], np.array([1]))[1], full[1:])
    np.testing.assert_array_equal(problem.evaluate(points[0])[0], values)
    assert problem.evaluate(points[0], np.arange(0))[1].shape == (0, problem.dimension)


@pytest.mark.parametrize("density", [1, 0.08])
def test_float32_rounds_the_gradients_of_the_network_and_no_more(density):
    rows = shards(density)
    exact, narrow = (mlp(rows, reg=0.01, precision=name) for name in ("float64", "float32"))
    (rough, rounded), (values, gradients) = (p.evaluate(exact.start()) for p in (narrow, exact))
    assert 1e-10 < abs(rounded - gradients).max() < 1e-6
    np.testing.assert_allclose(rough, values, rtol=1e-6)


@pytest.mark.parametrize("penalty", ["nonconvex", "l2"])
def test_a_float32_x_gets_float32_gradients(penalty):
    rows = shards(1, np.random.default_rng(5))
    problem = mlp(rows, reg=0.01, penalty=penalty, precision="float32")
    x = problem.start().astype(np.float32)
    narrow, wide = problem.evaluate(x)[1], problem.evaluate(x.astype(float))[1]
    assert (narrow.dtype, wide.dtype, problem.layout.precision) == ("float32", "float64", "float32")
    np.testing.assert_allclose(narrow, wide, atol=1e-7)
    assert [m.shape for m in problem.layout.matrices(x)[::2]] == [(4, 30), (5, 4), (3, 5)]
    assert problem.layers == (124, 25, 18)


def test_the_estimate_may_use_fewer_rows():
    rows = shards(1)
    every, enough, few = (
        estimate.smoothness(mlp(rows, reg=0, estimate_rows=count).of(1), 2).diagonal()
        for count in (None, 12, 6)
    )
    np.testing.assert_array_equal(enough, every)
    assert np.all((few != every) & (few > every / 4) & (few < every * 4))


def test_the_quadratic_has_the_condition_that_was_asked_for():
    problem = Quadratic(8, 250, 0.7, range(3), 3)
    hessians = np.stack(
        [problem.evaluate(axis)[1] - problem.evaluate(np.zeros(8))[1] for axis in np.eye(8)], axis=1
    )
    assert np.linalg.cond(hessians.mean(axis=0)) == pytest.approx(250)
    np.testing.assert_allclose(problem.smoothness(1).dense(), hessians[1], atol=1e-14)
    np.testing.assert_allclose(problem.smoothness(1).diagonal(), hessians[1].diagonal(), atol=1e-14)


def test_methods_reach_the_known_minimiser(train, tmp_path):
    methods = [
        method
        for method in [*PAPERS_METHODS, "diana", "ef21"]
        if method not in ("dcgd", "det-cgd", "det-cgd2")
    ]
    options = {"features": 12, "condition": 10, "clients": 4, "tau": 4, "rule": "sharp"}
    runs = train(
        problem="quadratic",
        method=methods,
        rounds=9000,
        target=1e-22,
        out=tmp_path / "r.h5",
        **options,
    )
    with detmpi.read(tmp_path / "r.h5") as result:
        for run in runs.values():
            np.testing.assert_allclose(run["x"], result.data["minimiser"], atol=1e-9)


def test_least_squares_keeps_real_targets_and_agrees_with_numpy(train, tmp_path):
    table = np.random.default_rng(4).normal(size=(40, 5))
    np.savetxt(tmp_path / "t.csv", table, delimiter=",")
    run = train(
        problem="least-squares",
        data=tmp_path / "t.csv",
        label_column=1,
        reg=0,
        clients=4,
        method="det-gd",
        rounds=1,
    )["det-gd"]
    np.testing.assert_allclose(run["x"], np.linalg.lstsq(table[:, 1:], table[:, 0])[0], atol=1e-12)


@pytest.fixture
def cifar(tmp_path):
    """A folder in the official layout, with 14 training and 5 test images."""
    folder, rng = tmp_path / "cifar-10-batches-bin", np.random.default_rng(0)
    folder.mkdir()
    for name, count in ("data_batch_1", 10), ("data_batch_2", 4), ("test_batch", 5):
        records = rng.integers(0, 256, (count, 3073), dtype=np.uint8)
        records[:, 0] = np.arange(count)
        (folder / f"{name}.bin").write_bytes(records.tobytes())
    return folder


def test_cifar_is_read_from_a_folder_or_its_archive(cifar, tmp_path):
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(cifar, cifar.name)
    folder, packed = read(str(cifar)), read(str(tmp_path / "cifar-10-binary.tar.gz"))
    assert (folder.rows.shape, folder.test.rows.shape, folder.sha256) == (
        (14, 3072),
        (5, 3072),
        packed.sha256,
    )
    green = (cifar / "data_batch_2.bin").read_bytes()[3073 + 1 + 1024]
    assert folder.rows.take(np.array([11]))[0, 1024] == pytest.approx((green - 123.0) / 62.1)
    (cifar / "data_batch_2.bin").write_bytes(b"\0" * 4000)
    with pytest.raises(detmpi.InputError, match=r"data_batch_2.bin.*truncated"):
        read(str(cifar))


def test_a_stored_job_without_a_test_set_is_not_given_the_datas_own(cifar):
    config = detmpi.Config(data=cifar, problem="least-squares")
    assert len(Data(config, Group()).test.labels) == 5
    stored = {"sha256": "and no test_sha256", "partition_version": 1, "synthetic_version": 1}
    assert Data(config, Group(), stored).test is None


def test_every_method_runs_on_the_network(train, cifar):
    methods = [*PAPERS_METHODS, "diana", "ef21"]
    options = {
        "problem": "mlp",
        "data": cifar,
        "widths": [6, 5],
        "clients": 2,
        "rounds": 6,
        "shape": "layerwise",
    }
    for run in train(method=methods, rule="sharp", **options).values():
        assert run["loss"][-1] < run["loss"][0]
        assert run["test_round"][-1] == 6
        assert run["setup/uplink"].sum() == 2 * 3 * 8
    with pytest.raises(detmpi.InputError, match="use --smoothness estimate"):
        train(smoothness="dense", **options)


@pytest.mark.slow
def test_the_untuned_network_learns_cifar(train):
    real_data("cifar10")
    run = train(problem="mlp", data="cifar10", method="det-gd", shape="layerwise", rounds=200)
    assert run["det-gd"]["test_accuracy"][-1] > 0.33
