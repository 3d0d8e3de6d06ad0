"""What the shared loop needs from a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaitfast.core import distributed
from gaitfast.models.gaitnet import GaitNet
from gaitfast.models.mvgsr import Mvgsr
from gaitfast.runs.tensors import layout
from gaitfast.training.steps import make_optimizer

Model = TypeVar("Model", GaitNet, Mvgsr)
OPTIMIZER_PREFIX = "optimizer."


class Trainer(nn.Module, ABC, Generic[Model]):
    """A model, its optimiser, and as buffers whatever else changes while it trains.

    Every random choice is a function of the seed and the step, so there is no random state to save.
    Every rank has a trainer, and calls each method at the same step.
    """

    replica: Model | DistributedDataParallel

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model: Model = model
        # Steps call this. It stays out of the state, which has the model once already.
        self.__dict__["replica"] = distributed.replicate(model)
        self.optimizer = make_optimizer(model)
        self.calibrations: set[int] = set()

    @abstractmethod
    def batch(self, step: int) -> Sequence[Tensor]:
        """This rank's share of a step's batch, on the host. Called ahead of the step, from another thread."""

    @abstractmethod
    def step(self, step: int, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Trains on the batch, which is now on the device, and returns scalars to watch."""

    def diagnose(self, values: Mapping[str, float]) -> str | None:
        """Why training can't go on after a step that returned these values, if it can't."""
        for name, value in values.items():
            if not np.isfinite(value):
                return f"the {name} loss is {value}. Try a lower learning_rate"
        return None

    def calibrate(self, done: int) -> None:
        """Fits what gradients don't. Called once each count in `calibrations` is done and found healthy."""

    def random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.model.settings.seed, step])

    def snapshot(self) -> dict[str, Tensor]:
        """All that a resume needs, laid out alike for any number of ranks."""
        tensors = self.state_dict()
        for name, parameter in self.model.named_parameters():
            for key, value in self.optimizer.state[parameter].items():
                tensors[f"{OPTIMIZER_PREFIX}{name}.{key}"] = value
        return tensors

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Raises a `ValueError` if the snapshot is another trainer's."""
        rest, optimizer = dict(snapshot), self.optimizer.state_dict()
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        for position, parameter in enumerate(parameters):
            expected = {"step": torch.zeros(()), "exp_avg": parameter, "exp_avg_sq": parameter}
            keys = {key: f"{OPTIMIZER_PREFIX}{names[parameter]}.{key}" for key in expected}
            # A parameter that is never trained has no state. The fused Adam trusts the shapes of the others.
            if state := {key: rest.pop(name) for key, name in keys.items() if name in rest}:
                _check_layout(state, expected)
                optimizer["state"][position] = state
        _check_layout(rest, self.state_dict())
        self.load_state_dict(rest)
        self.optimizer.load_state_dict(optimizer)


def _check_layout(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    if differences := layout(found).items() ^ layout(expected).items():
        raise ValueError(f"these tensors differ: {', '.join(sorted({name for name, _ in differences}))}")
