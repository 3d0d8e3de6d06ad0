"""The settings that every method has."""

import math
from typing import Annotated, ClassVar, Literal, Self

from gaitfast.core.devices import Precision
from gaitfast.core.schema import Float, Int, PositiveFloat, PositiveInt, Schema, between

Recipe = Literal["default", "paper"]
Size = Annotated[Int, between(1, 4096)]
Width = Annotated[Int, between(1, 256)]

WARM_UP_SHARE = 0.05


class Settings(Schema):
    """A run records every setting. The defaults train in minutes on two cores."""

    # By version of the run format: the settings that it added, with the values that older runs behave by.
    ADDED: ClassVar[dict[int, dict[str, object]]] = {}
    # The settings that a run shares with the one it starts from. Without any, it can't start from one.
    SHAPE: ClassVar[tuple[str, ...]] = ()
    # What `pretrain` changes in the defaults. Without any, the method can't be pretrained.
    PRETRAINING: ClassVar[dict[str, object]] = {}

    seed: Annotated[Int, between(0, 2**63 - 1)] = 0
    steps: PositiveInt = 1000
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "cosine"
    precision: Precision = "float32"
    mirror: bool = True
    virtual_subjects: Annotated[Int, between(0, 100_000)] = 256
    validation_share: Annotated[Float, between(0, 0.5)] = 0.25

    @classmethod
    def paper(cls) -> Self:
        """The method exactly as published."""
        return cls()

    @classmethod
    def added_since(cls, version: int) -> dict[str, object]:
        later = (added for since, added in cls.ADDED.items() if since > version)
        return {name: value for added in later for name, value in added.items()}

    def fine_tuning(self, subjects: int) -> dict[str, object]:
        """What the default recipe changes to train a run with these settings further, on so many people."""
        return {name: getattr(self, name) for name in self.SHAPE}

    def rate_at(self, step: int) -> float:
        """The scheduled learning rate, with steps counted from 0."""
        if self.schedule == "constant":
            return self.learning_rate
        warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2
