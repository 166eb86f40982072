"""The codecs of MuLoCo and SparseLoCo, against plain transcriptions."""

import math

import numpy as np
import pytest
from scipy import stats

from detmpi.compress.blocktop import BlockTopCodec
from detmpi.compress.rowwise import RowCodec
from detmpi.core.errors import PluginError

SHAPES = [(70, 130), (70,), (5, 3, 3, 3), (), (0, 4), (9, 1), (4200,)]
WIDTHS = {1: 1.596, 2: 1.0, 4: 0.335, 8: 0.031}


def tensors(seed=0):
    rng = np.random.default_rng(seed)
    found = [np.array(rng.standard_t(5, shape) * 10.0 ** rng.integers(-6, 2)) for shape in SHAPES]
    found[0] *= rng.lognormal(size=(70, 1))
    found[0][3:9], found[1] = 0, found[1] + 2 * found[1].std()
    return found


def flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])


def matrix(tensor):
    return tensor.reshape(len(tensor) if tensor.ndim > 1 else 1, -1)


def plain_row(row, bits, levels, fractions):
    if not row.any():
        return row
    sigma = 2 ** (round(4 * math.log2(max(row.std(), abs(row.mean()) / 256))) / 4)
    mean, count = round(4 * row.mean() / sigma) * sigma / 4, 2**bits
    if levels == "even":
        width = WIDTHS[bits] * sigma
        middles = mean + width * (np.arange(count) - (count - 1) / 2)
    else:
        width = 6 * sigma / count
        middles = mean + width * (np.arange(count) - count / 2)
    codes = np.abs(row[:, None] - middles).argmin(axis=1)
    for code in set(codes) if fractions else ():
        away = row[codes == code].mean() - middles[code]
        middles[code] += round(away / width * fractions) * width / fractions
    return middles[codes]


def authors_row(row):
    """Their 2 bits, with nothing else rounded."""
    codes = np.digitize(row - row.mean(), np.array([-2.25, -0.75, 0.75]) * row.std())
    return np.array([row[codes == code].mean() for code in codes])


def plain_top(tensor, kept, bits, levels):
    rows, sent = matrix(tensor), []
    width = 64 if len(rows) > 1 else 4096
    places = np.arange(rows.size).reshape(rows.shape)
    for i in range(0, len(rows), 64):
        for j in range(0, rows.shape[1], width):
            block = places[i : i + 64, j : j + width].ravel()
            ordered = block[np.argsort(-np.abs(rows.flat[block]), kind="stable")]
            sent += [k for k in ordered[: math.ceil(kept * len(block) / 4096)] if rows.flat[k]]
    decoded = np.zeros(rows.size)
    decoded[sent] = plain_row(rows.flat[sent], bits, levels, 16)
    return decoded


@pytest.mark.parametrize("levels", ["even", "bins"])
@pytest.mark.parametrize("bits", WIDTHS)
def test_rows_follow_the_transcription(bits, levels):
    parts = tensors()
    rows = [row for part in parts if part.size for row in matrix(part)]
    data = RowCodec(SHAPES, bits, levels).encode(given := flat(parts))
    decoded = RowCodec(SHAPES, bits, levels).decode(data)
    expected = flat(plain_row(row, bits, levels, 8 * (levels == "bins")) for row in rows)
    scale = flat(np.full(len(row), np.abs(row).max()) for row in rows)
    assert np.all(np.abs(decoded - expected) <= 1e-6 * scale)
    np.testing.assert_array_equal(given, flat(parts))


def test_rounded_descriptions_cost_the_rivals_little_error_and_few_bits():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 64)) * rng.lognormal(0, 0.3, (300, 1))
    sigma, mean = rows.std(axis=1, keepdims=True), rows.mean(axis=1, keepdims=True)
    exact = {
        "bins": np.array([authors_row(row) for row in rows]),
        "even": mean + sigma * (np.floor((rows - mean) / sigma).clip(-2, 1) + 0.5),
    }
    for levels, cuts, side_bits in ("even", [-1, 0, 1], 6), ("bins", [-2.25, -0.75, 0.75], 15):
        codec = RowCodec([rows.shape], 2, levels)
        data = codec.encode(rows.ravel())
        error = np.sum((codec.decode(data) - rows.ravel()) ** 2)
        assert error < 1.03 * np.sum((exact[levels] - rows) ** 2)
        entropy = stats.entropy(np.diff([0, *stats.norm.cdf(cuts), 1]), base=2)
        assert 8 * len(data) / len(rows) < 64 * entropy + side_bits


@pytest.mark.parametrize(
    ("kept", "bits", "levels"),
    [(128, 2, "even"), (64, 2, "bins"), (1, 1, "even"), (4096, 4, "bins")],
)
def test_blocks_follow_the_transcription(kept, bits, levels):
    parts = tensors(1)
    parts[-1] = np.rint(3 * parts[-1] / parts[-1].std()) * 0.37 + 0.011  # many ties
    data = BlockTopCodec(SHAPES, kept, bits, levels).encode(flat(parts))
    codec = BlockTopCodec(SHAPES, kept, bits, levels)
    expected = [plain_top(part, kept, bits, levels) for part in parts if part.size]
    scale = flat(np.full(len(part), np.abs(part).max()) for part in expected)
    assert np.all(np.abs(codec.decode(data) - flat(expected)) <= 1e-6 * scale)
    assert set(np.flatnonzero(flat(expected))) <= set(codec.entries(data)[0])


def test_places_cost_about_their_entropy():
    values, codec = np.random.default_rng(0).normal(size=320**2), BlockTopCodec([(320, 320)])
    data = codec.encode(values)
    assert len(codec.entries(data)[0]) == 25 * 128
    assert 8 * len(data) / 25 < 1.02 * (math.log2(math.comb(4096, 128)) + 2 * 128)


@pytest.mark.parametrize("kind", [RowCodec, BlockTopCodec])
def test_zeros_extremes_and_divergence(kind):
    codec, size = kind(SHAPES), len(flat(tensors()))
    assert len(data := codec.encode(np.zeros(size))) < 12 and not codec.decode(data).any()
    for scale in 1e-44, 3e38:
        values = (np.random.default_rng(0).uniform(-1, 1, size) * scale).astype(np.float32)
        assert np.isfinite(codec.decode(codec.encode(values))).all()
    for bad in np.nan, -np.inf, 1e300:
        assert np.isnan(codec.decode(codec.encode(np.append(np.ones(size - 1), bad)))).all()


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        (RowCodec, {"bits": 0.5}, "from 1 to 8"),
        (BlockTopCodec, {"levels": "odd"}, "even or bins"),
        (BlockTopCodec, {"kept": 5000}, "from 1 to 4096"),
    ],
)
def test_bad_settings_are_named(kind, given, cause):
    with pytest.raises(PluginError, match=cause):
        kind(SHAPES, **given)
