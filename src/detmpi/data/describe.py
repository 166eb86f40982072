"""A data set's vital figures."""

import numpy as np

from detmpi.core.operators import Dense, lanczos
from detmpi.core.operators.gram import Gram
from detmpi.data import labels
from detmpi.data.dataset import Dataset
from detmpi.data.rows import Source

MOST_FEATURES_FOR_SPECTRUM = 4000


def describe(source: Source, scale: str, reg: float) -> dict[str, str]:
    rows = source.rows
    dataset = Dataset(source, np.zeros(len(rows.classes)), scale)
    count, width = dataset.shape
    classes = zip(map(labels.name, rows.classes[:20].tolist()), rows.class_sizes, strict=False)
    facts = {
        "name": source.name,
        "file": source.origin if source.is_on_disk else "none: generated",
        "format": source.format,
        "sha256": source.sha256,
        "shape": f"{count:,} rows, {width:,} features",
        "nonzeros": f"{rows.nonzeros:,} ({rows.nonzeros / count / width:.3%} of the entries)",
        "empty columns": f"{width - np.count_nonzero(rows.peaks()):,}",
        "classes": f"{len(rows.classes):,}: "
        + ", ".join(f"{name} ({size:,} rows)" for name, size in classes)
        + (", ..." if len(rows.classes) > 20 else ""),
        "condition number of L": f"{_condition(dataset, reg)} (logistic, --reg {reg:g})",
    }
    if source.folder_note:
        facts["folder"] = source.folder_note
    if rows.layout:
        facts["table"] = str(rows.layout)
    if rows.index_base is not None:
        facts["first index"] = str(rows.index_base)
    if hints := [*source.warnings, *filter(None, [dataset.scaling_hint()])]:
        facts["hint"] = "\n".join(hints)
    return facts


def _condition(dataset: Dataset, reg: float) -> str:
    """The condition number of L = AᵀA/(4m) + 2λI, with all rows on one client."""
    count, width = dataset.shape
    matrix = dataset.shards(np.arange(count), np.array([0, count])).matrix
    if width <= MOST_FEATURES_FOR_SPECTRUM:
        smoothness = Dense(Gram(matrix, 1 / (4 * count), 2 * reg).dense())
        if (rank := smoothness.rank()) < width:
            return f"infinite: rank {rank} of {width}"
        return f"{smoothness.top() * smoothness.inverse().top():.4g}"
    if reg == 0:
        return "infinite" if count < width else "not computed at this size"
    from scipy.sparse.linalg import svds

    start = lanczos.start(min(count, width))
    top = svds(matrix, 1, v0=start, return_singular_vectors=False)[0] if count > 1 else np.inf
    # With fewer rows than features, the smallest eigenvalue is exactly 2λ.
    return f"{'' if 1 < count < width else 'at most '}{1 + top**2 / (8 * count * reg):.4g}"
