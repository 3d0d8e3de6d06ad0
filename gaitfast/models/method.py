"""The contract that a method meets. Training, evaluation, the gallery and the commands know no more."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Generic, TypeVar, get_args

from gaitfast.core.devices import Precision
from gaitfast.core.schema import validate
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.settings import Recipe, Settings
from gaitfast.models.trainer import Network, Trainer, TrainingData

S = TypeVar("S", bound=Settings)
Changes = Mapping[str, object] | Settings | None


class Method(ABC, Generic[S, Network]):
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
