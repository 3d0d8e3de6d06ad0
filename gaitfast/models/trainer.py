"""What the shared loop needs from a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaitfast.core import distributed
from gaitfast.data import Store
from gaitfast.models.settings import Settings
from gaitfast.protocols.protocol import Protocol

OPTIMIZER_PREFIX = "optimizer."


@dataclass(frozen=True)
class TrainingData:
    """`training` and `validation` are indices of the store's walks, of different subjects."""

    store: Store
    protocol: Protocol
    training: Sequence[int]
    validation: Sequence[int] = ()

    @property
    def views(self) -> list[str]:
        return sorted({self.store.walks[index].view for index in self.training})


def make_optimizer(model: Any) -> torch.optim.Adam:
    """Adam at the settings' learning rate. `model.boosts`, if there is one, scales that by parameter."""
    boosts = dict.fromkeys(model.parameters(), 1.0) | getattr(model, "boosts", {})
    groups = [
        {"params": list(group), "boost": boost, "lr": boost * model.settings.learning_rate}
        for boost, group in groupby(boosts, boosts.__getitem__)
    ]
    return torch.optim.Adam(groups, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Trainer[Network: nn.Module](nn.Module, ABC):
    """A model, its optimiser, and as buffers whatever else changes while it trains.

    Every random choice is a function of the seed and the step, so there is no random state to save.
    Every rank has a trainer, and calls each method at the same step. The model keeps its settings as
    `model.settings`.

    Attributes:
        replica: what a step calls in the model's place, so that gradients are averaged over the ranks.
        fitting_steps: the counts of steps after which `fit` is called.
        shares_batch_norm: whether batch norm spans all the GPUs' batches.
    """

    replica: Network | DistributedDataParallel
    shares_batch_norm = True

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model
        self.settings = cast(Settings, model.settings)
        # It stays out of the state, which has the model once already.
        self.__dict__["replica"] = distributed.replicate(model, self.shares_batch_norm)
        self.optimizer = make_optimizer(model)
        self.fitting_steps: set[int] = set()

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

    def fit(self, done: int) -> None:
        """Fits what gradients don't. The weights have been found healthy."""

    def fit_unless_fitted(self, done: int) -> None:
        """What the end of training would fit, after this count of steps."""
        if self.fitting_steps and done not in self.fitting_steps:
            self.fit(done)

    @contextmanager
    def as_if_finished(self, done: int) -> Iterator[Network]:
        """The model, fitted and in eval mode. Training then goes on as if this had not happened."""
        modes = {module: module.training for module in self.model.modules()}
        state = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        try:
            self.fit_unless_fitted(done)
            yield self.model.eval()
        finally:
            self.model.load_state_dict(state)
            for module, mode in modes.items():
                module.training = mode

    def keep_first_plan(self, steps: int) -> None:
        """Called on resuming, with the run's first length. It may have been made longer since."""

    def random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, step])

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


def layout(tensors: Mapping[str, Tensor]) -> dict[str, tuple[torch.dtype, torch.Size]]:
    """What a file's checksum doesn't cover. `load_state_dict` would convert a wrong type in silence."""
    return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}


def _check_layout(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    if differences := layout(found).items() ^ layout(expected).items():
        raise ValueError(f"these tensors differ: {', '.join(sorted({name for name, _ in differences}))}")
