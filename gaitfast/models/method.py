"""The contract that a method meets. Training, evaluation, the gallery and the commands know no more."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from torch import nn

from gaitfast.core.devices import Precision
from gaitfast.core.schema import validate
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.settings import Recipe, Settings
from gaitfast.models.trainer import Trainer, TrainingData

Changes = Mapping[str, object] | Settings | None


class Method[S: Settings, Network: nn.Module](ABC):
    """A way to learn gait features: its settings, its network, its trainer and its recogniser.

    Attributes:
        name: what `train` calls it, and what runs record.
        settings: the class of its settings.
        most_views: in its training data.
        own_loop: its training step as a plain function, and that step's batch type. Users find them in
            `gaitfast.training.steps`.
    """

    name: str
    settings: type[S]
    own_loop: Sequence[Any] = ()
    most_views: float = math.inf

    @abstractmethod
    def build_model(self, settings: S, channels: int, views: int, subjects: int) -> Network:
        """The untrained network, for data with so many of each. Its `state_dict` is all its state."""

    @abstractmethod
    def trainer(self, model: Network, data: TrainingData) -> Trainer:
        """What the training loop drives."""

    @abstractmethod
    def recogniser(self, model: Network, views: Sequence[str], precision: Precision) -> Recogniser:
        """The trained network as a way to compare walks. `views` are those that it was trained on."""

    def pretrainer(self, model: Network) -> Trainer:
        """The trainer on synthetic walkers, for a method whose settings have `PRETRAINING`."""
        raise NotImplementedError

    def adopt(self, model: Network, trained: Network) -> None:
        """Starts a new model from a trained one, for a method whose settings have a `SHAPE`."""
        model.load_state_dict(trained.state_dict())

    def suit_store(self, store: Store, recipe: Recipe, changes: Changes) -> S:
        """The settings for this store. A method refuses here a store that it can't learn from."""
        return self.choose_settings(recipe, changes)

    def training_walks(self, store: Store, indices: Sequence[int], settings: S) -> list[int]:
        """Those of the training subjects' walks that it can use."""
        return list(indices)

    def choose_settings(self, recipe: Recipe, changes: Changes) -> S:
        """The recipe's settings with these changes. A whole `Settings` stands as it is."""
        if recipe not in get_args(Recipe):
            raise GaitfastError(f"No recipe '{recipe}'. Choose from: {', '.join(get_args(Recipe))}.")
        if recipe == "paper" and not isinstance(changes, Settings):
            changes = {**asdict(self.settings.paper()), **(changes or {})}
        values = dict(changes) if isinstance(changes, Mapping) else changes or {}
        return validate(self.settings, values, f"These are not settings of {self.name}")
