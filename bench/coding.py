"""Bytes and speed of the entropy coder, the two codecs and `coded`: python bench/coding.py

The seconds mean something only on an idle machine.
"""

import time
from timeit import Timer

import common
import numpy as np

from detmpi.compress.base import Draw
from detmpi.compress.blocktop import BlockTopCodec
from detmpi.compress.catalogue import build
from detmpi.compress.entropy import IntegerCoder
from detmpi.compress.rowwise import RowCodec

LARGE = common.sized(10_500_000, 2**16)


def round_trip(codec, values: np.ndarray) -> tuple[int, np.ndarray, str]:
    started = time.process_time()
    data = codec.encode(values)
    encoded = time.process_time()
    decoded = codec.decode(data)
    seconds = (
        f"{encoded - started:.4f} s to encode, {time.process_time() - encoded:.4f} s to decode"
    )
    return len(data), decoded, seconds


def entropy_bytes(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return -counts @ np.log2(counts / len(values)) / 8


def message_us(name: str, vectors: np.ndarray) -> list[float]:
    """For each client, to encode and to decode into a mean."""
    sketch, draw = build(name, vectors.shape[1], 1, len(vectors)), Draw(0, 0)
    messages = sketch.encode(vectors, draw)
    calls = lambda: sketch.encode(vectors, draw), lambda: sketch.mean(messages, draw)
    return [
        1e6 * min(Timer(call, timer=time.process_time).repeat(5, 1)) / len(vectors)
        for call in calls
    ]


def main() -> None:
    rng = np.random.default_rng(0)
    print(common.hardware())
    for deviation in 0.3, 1, 4, 30:
        rows = np.rint(rng.normal(size=(500, 100)) * deviation).astype(int)
        size = np.mean([len(IntegerCoder(100).encode(row)) for row in rows])
        entropy = entropy_bytes(rows.ravel()) / 500
        print(f"100 values of σ {deviation}: {size:.1f} B, entropy {entropy:.1f}")
    for count in 61_000, LARGE:
        classes = np.minimum(rng.geometric(0.25, count) - 1, 15)
        exact = rng.laplace(size=count) * 0.1 * 2 ** (classes / 4)
        values = (np.sign(exact) * np.floor(np.abs(exact) + 0.35)).astype(int)
        size, _, seconds = round_trip(IntegerCoder(classes), values)
        entropy = sum(entropy_bytes(values[classes == label]) for label in range(16))
        print(f"{count:,} values in 16 classes: {size:,} B, entropy {entropy:,.0f}; {seconds}")
    for columns in 64, 1024:
        shapes = [(LARGE // 8 // columns, columns)] * 8
        values = rng.standard_normal(8 * shapes[0][0] * columns, np.float32)
        for kind in RowCodec, BlockTopCodec:
            for levels in "even", "bins":
                size, decoded, seconds = round_trip(kind(shapes, levels=levels), values)
                print(
                    f"{kind.__name__}, {levels}, rows of {columns}: {8 * size / len(values):.3f} "
                    f"bits a weight, error² {np.mean((decoded - values) ** 2):.3f}; {seconds}"
                )
    for dimension in 123, common.sized(62_061, 500):
        vectors = rng.standard_t(5, (100, dimension))
        for name in "coded:3", "dither:3":
            encode, decode = message_us(name, vectors)
            print(f"{name}, d = {dimension:,}: {encode:,.2f} us to encode, {decode:,.2f} to decode")


if __name__ == "__main__":
    main()
