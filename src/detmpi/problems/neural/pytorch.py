"""A user's PyTorch module as an objective. Only building one imports torch."""

from __future__ import annotations

import importlib.util
from math import prod

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.data.shards import Shards
from detmpi.problems.base import Task
from detmpi.problems.neural.base import NeuralNetwork, Rows


class TorchNetwork(NeuralNetwork):
    """x holds the module's trainable parameters in their order, each flattened."""

    options = (*NeuralNetwork.options, "model", "loss", "device")

    def __init__(self, task: Task) -> None:
        if importlib.util.find_spec("torch") is None:
            raise InputError("PyTorch is not installed; pip install 'detmpi[torch]'")
        from detmpi.problems.neural.torch_model import Model

        super().__init__(task)
        classes = task.classes if self.targets == "classes" else None
        self._model = Model(task.options, classes, self._shards)
        self.run_attributes, self.run_arrays = self._model.attributes, self._model.frozen
        self.layout = self._model.weights.layout
        self.lower_bound = -np.inf if task.options.loss else 0.0

    def input_sizes(self, peaks: Floats) -> Floats | None:
        """Known if the first parameter has a column for each input, as `nn.Linear`'s weight has."""
        first = self.layout.tensors[0].shape
        if first[-1:] != (len(peaks),):
            return None
        sizes = np.tile(peaks, prod(first[:-1]))
        return np.append(sizes, np.ones(self.dimension - len(sizes)))

    def start(self) -> Floats:
        return self._model.start.astype(float)

    def _mean_losses(self, x: Floats, shards: list[Rows], gradients: Floats) -> list[float]:
        self._model.weights.load(x)
        return [
            self._model.mean_loss(inputs, labels, gradient)
            for (inputs, labels), gradient in zip(shards, gradients, strict=True)
        ]

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        if test is None:
            return {}
        self._model.weights.load(x)
        return self._model.score(*self._test_rows(test))


class TorchClassifier(TorchNetwork):
    targets = "classes"


class TorchRegressor(TorchNetwork):
    targets = "numbers"
