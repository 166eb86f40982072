"""Large messages travel in pieces, since MPI counts in 32 bits and a receiver's room is limited."""

PIECE_BYTES = 2**26  # the most that one collective carries, from all ranks together


def slices(count: int, item_bytes: int) -> list[slice]:
    """Of that many items, as many at a time as fit in a piece, but at least one."""
    step = max(1, PIECE_BYTES // max(item_bytes, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
