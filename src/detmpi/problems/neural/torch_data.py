"""The two PyTorch data sets of --dataset. Every rank holds both, and is dealt row numbers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch.utils.data import IterableDataset, TensorDataset, default_collate

from detmpi.core import plugins
from detmpi.core.arrays import Array
from detmpi.core.errors import InputError, PluginError
from detmpi.core.fingerprint import arrays, sha256_of
from detmpi.core.randomness import Purpose, stream
from detmpi.data.partition import BANDS
from detmpi.data.shards import Shards
from detmpi.problems import global_generators

HASHED_ROWS = 256  # of each set, since reading all may take longer than the training
PADDING = -100  # a target that PyTorch's cross-entropy leaves out
_ROWS_AT_ONCE = 64


class TorchData:
    """The test rows are numbered after the training rows.

    The function is called under one seed, whatever the job's, so that all runs share their data.
    """

    def __init__(self, reference: str) -> None:
        self._reference, make = reference, plugins.load(reference)
        self.target_range = np.inf, -np.inf  # of the targets that were seen, without padding
        self.is_padded = False
        with self._reading():
            made = make() if callable(make) else None
            if not (isinstance(made, tuple | list) and len(made) == 2 and all(map(_is_map, made))):
                raise self._refusal(
                    "it must be a function that gives (train, test), two data sets that have a "
                    "length and take row numbers"
                )
            self._train, self._test = made
            self.rows, self._test_rows = len(self._train), len(self._test)
            if not (self.rows and self._test_rows):
                raise self._refusal(f"its {'test' if self.rows else 'training'} set is empty")
            draws = global_generators.states()
            self._sha256, inputs = self._digest(0, self.rows)
            self.is_augmented = draws != global_generators.states()
            self._test_sha256, _ = self._digest(self.rows, self._test_rows)
        self._features = inputs[0].numel()

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"--dataset {self._reference}: {cause}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with global_generators.seeded(stream(0, Purpose.DATA)):
                yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise self._refusal(plugins.located(error)) from None

    def spaced(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """So many evenly spaced training rows, which are the same on all ranks."""
        with self._reading():
            return self._take(np.linspace(0, self.rows - 1, count).astype(int))

    def take(self, rows: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """New tensors of the inputs and targets of these rows, which lie in one of the sets."""
        try:
            return self._take(rows)
        except InputError as error:
            raise PluginError(str(error)) from None  # since only this rank reads them
        except MemoryError:
            raise
        except Exception as error:
            raise PluginError(str(self._refusal(plugins.located(error)))) from None

    def _take(self, rows: Array) -> tuple[torch.Tensor, torch.Tensor]:
        own, rows = (self._train, rows) if rows[0] < self.rows else (self._test, rows - self.rows)
        if type(own) is TensorDataset:
            batch = own[torch.tensor(rows)]
        elif many := getattr(own, "__getitems__", None):
            batch = default_collate(many(rows.tolist()))
        else:
            batch = default_collate([own[row] for row in rows.tolist()])
        is_pair = isinstance(batch, tuple | list) and len(batch) == 2
        if not (is_pair and all(isinstance(part, torch.Tensor) for part in batch)):
            raise self._refusal("a row must be (inputs, targets), each a tensor, array or number")
        return batch[0], batch[1]

    def _batches(self, rows: Array) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return map(self._take, np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)))

    def _digest(self, first: int, count: int) -> tuple[str, torch.Tensor]:
        """Of evenly spaced rows, and of all that a TensorDataset holds. With some inputs."""
        rows = np.unique(np.linspace(first, first + count - 1, HASHED_ROWS).astype(int))
        own, parts = self._test if first else self._train, [str(count)]
        for inputs, targets in self._batches(rows):
            parts += map(self._checked_digest, (inputs, targets))
            self._note(targets)
        if type(own) is TensorDataset:  # a subclass may give other targets than it holds
            self._note(own.tensors[1])
        if isinstance(own, TensorDataset):
            parts += map(self._checked_digest, own.tensors)
        return sha256_of(parts), inputs

    def _note(self, targets: torch.Tensor) -> None:
        if not targets.is_floating_point():
            counted = targets[targets.long() != PADDING].long()
            self.is_padded |= counted.numel() < targets.numel()
            targets = counted
        if targets.numel():
            least, most = self.target_range
            self.target_range = min(least, targets.min().item()), max(most, targets.max().item())

    def _checked_digest(self, tensor: torch.Tensor) -> str:
        if tensor.is_floating_point() and tensor.isnan().any():
            raise self._refusal("it has NaN in it; drop those rows, or fill them in")
        return arrays.digest(tensor)

    def facts(self) -> dict[str, Any]:
        """The attributes of /data."""
        return {
            "name": self._reference,
            "source": self._reference,
            "sha256": self._sha256,
            "shape": (self.rows, self._features),
            "nonzeros": self.rows * self._features,
            "index_base": 0,
            "label_mapping": "{}",
            "scale": "none",
            "test_source": self._reference,
            "test_sha256": self._test_sha256,
        }

    def labels(self) -> tuple[Array, str | None]:
        """What label skew goes by, and a note if that is not the targets."""
        with self._reading():
            if self._take(np.arange(1))[1].numel() > 1:
                note = f"dirichlet takes {BANDS} consecutive parts of the rows as its classes"
                return np.arange(self.rows) * BANDS // self.rows, note
            listed = getattr(self._train, "targets", None)  # as torchvision's, to spare a pass
            if listed is not None and np.shape(listed) == (self.rows,):
                return np.asarray(listed), None
            batches = self._batches(np.arange(self.rows))
            return torch.cat([targets.reshape(-1) for _, targets in batches]).numpy(), None

    def test(self) -> Shards:
        return numbered(self.rows + np.arange(self._test_rows), np.array([0, self._test_rows]))


def numbered(rows: Array, offsets: Array) -> Shards:
    """Shards that hold only their rows' numbers, in place of the labels."""
    return Shards(csr_array((len(rows), 1)), rows, offsets)


def _is_map(given: Any) -> bool:
    takes_numbers = hasattr(given, "__getitem__") and not isinstance(given, IterableDataset)
    return takes_numbers and hasattr(given, "__len__")
