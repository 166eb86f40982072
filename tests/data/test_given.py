"""Arrays and data frames in memory, and the lines that convert other formats through them."""

import json
import pickle
import textwrap

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from support import OURS, as_arrays, contents

import detmpi
from detmpi import Config, InputError, prepare
from detmpi.data.load import read

JOB = {"method": "det-gd", "clients": 3, "rounds": 4}
FORMS = {
    "dense": lambda X, y: (X, y),
    "lists": lambda X, y: [X.tolist(), y.tolist()],
    "sparse": lambda X, y: (scipy.sparse.csc_matrix(X), y[:, None] > 0),
    "frame": lambda X, y: (pd.DataFrame(X), pd.Series(np.where(y > 0, "yes", "no"))),
    "frame with labels": lambda X, y: pd.DataFrame(X).assign(target=y).set_axis(-np.arange(len(y))),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_arrays_train_like_their_file(train, small, form):
    path, rows, labels = small
    expected = train(data=path, test_data=path, **JOB)["det-gd"]
    run = train(data=form(rows, labels), test_data=form(rows, labels), **JOB)["det-gd"]
    for name in "x", "test_accuracy":
        np.testing.assert_array_equal(run[name], expected[name])


def test_arrays_are_recorded_by_their_content_and_left_as_they_are(small, tmp_path):
    _, rows, labels = small
    sparse = scipy.sparse.csr_array(rows)
    sparse.data[0] = 0

    def stored(matrix, **more):
        config = Config(data=(matrix, labels), out=tmp_path / "r.h5", scale="rows", **JOB, **more)
        with detmpi.read(detmpi.train(config).path) as result:
            return result.data["source"], result.config["data"], result.data["sha256"]

    before = sparse.copy()
    first = stored(sparse)
    assert first[:2] == ("arrays", "arrays in memory")
    np.testing.assert_array_equal(sparse.data, before.data)
    assert stored(sparse.toarray(), resume=True) == first
    with pytest.raises(InputError, match="--data differs"):
        stored(rows, resume=True)


def test_a_config_travels_without_its_arrays():
    config = Config(data=(np.ones((10**5, 9)), np.ones(10**5)))
    sent = pickle.dumps(config)
    assert len(sent) < 5000
    assert pickle.loads(sent) == config != Config(data=(np.ones((2, 2)), [0, 1]))
    del config
    with pytest.raises(InputError, match="does not keep its arrays"):
        detmpi.train(pickle.loads(sent))


@pytest.mark.slow
def test_only_the_server_needs_the_arrays(train, small, tmp_path):
    script = f"""
        import detmpi, numpy
        from mpi4py import MPI
        arrays = numpy.load("d.npz")
        data = (None, None) if MPI.COMM_WORLD.rank else (arrays["X"], arrays["y"])
        detmpi.train(detmpi.Config(data=data, out="r.h5", **{JOB}))
    """
    np.savez(tmp_path / "d.npz", X=small[1], y=small[2])
    OURS.launch(2, "-c", textwrap.dedent(script), cwd=tmp_path)
    expected = train(data=small[0], **JOB)["det-gd"]["x"]
    np.testing.assert_allclose(contents(tmp_path / "r.h5")["det-gd"]["x"], expected, atol=1e-14)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.eye(2), r"the pair \(X, y\)"),
        (("a.svm", "b.svm"), "one value"),
        ((np.eye(2), [0, 1, 0]), "2 rows, but labels"),
        ((pd.DataFrame(np.eye(2)), [0, 1, 0]), "2 rows, but labels"),
        (([[1, 2], [3]], [0, 1]), "inhomogeneous"),
        (([[1, None], [3, 4]], [0, 1]), "row 1 is NaN"),
        ((np.eye(2) * 1j, [0, 1]), "not real numbers"),
        ((np.ma.masked_equal(np.eye(2), 0), [0, 1]), "masked"),
        ((np.eye(2), pd.Series(["a", None])), "missing values"),
        ((pd.DataFrame({"v": [1, [2]]}), [0, 1]), "lists must"),
        ((pd.DataFrame({"job": ["clerk", "baker"]}), [0, 1]), "--one-hot"),
    ],
)
def test_bad_arrays_are_refused(train, data, cause):
    with pytest.raises(InputError, match=cause):
        train(data=data)


def test_prepare_warns_of_a_doubt_and_takes_only_reading_options(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "y": [5, 7]})
    with pytest.warns(UserWarning, match="'id' looks like an id"):
        prepare(frame, tmp_path / "d")
    with pytest.raises(InputError, match="not scale"):
        prepare(frame, tmp_path / "e", scale="rows")


def test_the_lines_that_a_refusal_offers_convert_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = np.array([[0, 255], [51, 0], [102, 51]]), np.array([1, 0, 1])
    np.save("X.npy", X)
    np.save("y.npy", y)
    scipy.io.savemat("d.mat", {"X": X, "y": y})
    with h5py.File("e.h5", "w") as file:
        file.update(X=X, y=y)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(X))
    np.savez("keras.npz", x_train=X[:, None], y_train=y)
    users = {"u": {"x": X[:1].tolist(), "y": [1]}, "v": {"x": X[1:].tolist(), "y": [0, 1]}}
    (tmp_path / "leaf.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(target=y)
    frame.to_json("f.json")
    frame.to_json("g.jsonl", orient="records", lines=True)
    frame.to_feather("h.feather")
    frame.to_pickle("i.pkl")
    frame.to_stata("j.dta", write_index=False)
    frame.to_csv("k.zip")
    for name, values in ("images-idx3", X[:, None]), ("labels-idx1", y):
        header = np.array([2048 + values.ndim, *values.shape], ">i4").tobytes()
        (tmp_path / f"train-{name}-ubyte").write_bytes(header + values.astype("u1").tobytes())

    for path in sorted(tmp_path.iterdir()):
        with pytest.raises(InputError, match="which detmpi does not read") as refusal:
            read(path.name)
        exec(textwrap.dedent(str(refusal.value).partition("\n")[2]), {})
        matrix, signs = as_arrays(path.with_suffix(".detmpi"))
        np.testing.assert_array_equal(matrix, X / 255 if "idx" in path.name else X)
        assert signs.tolist() == [1, -1, 1]
