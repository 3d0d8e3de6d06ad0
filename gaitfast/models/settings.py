"""Each method's settings. The defaults train in minutes on two cores, and `paper()` gives the paper's sizes.

A run records every setting. One added later must be filled in for older runs with the value that keeps
their behaviour, which need not be its default.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from gaitfast.validation import NonNegativeFloat, PositiveFloat, PositiveInt, Rule, Schema, between

Method = Literal["gaitnet", "mvgsr"]
Precision = Literal["float32", "bfloat16"]
Size = Annotated[int, between(1, 4096)]
Width = Annotated[int, between(1, 256)]


@dataclass(frozen=True, kw_only=True)
class Settings(Schema):
    """What both methods share."""

    seed: Annotated[int, between(0, 2**63 - 1)] = 0
    steps: PositiveInt
    learning_rate: PositiveFloat
    schedule: Literal["constant", "cosine"] = "cosine"
    precision: Precision = "float32"
    mirror: bool = True
    virtual_subjects: Annotated[int, between(0, 100_000)] = 256


@dataclass(frozen=True, kw_only=True)
class GaitNetSettings(Settings):
    steps: PositiveInt = 600
    learning_rate: PositiveFloat = 3e-3
    width: Width = 8
    columns: Literal[32, 48, 64] = 32
    appearance_size: Size = 288
    pose_size: Size = 32
    lstm_size: Size = 256
    lstm_layers: Annotated[int, between(1, 16)] = 3
    batch_size: Annotated[Size, Rule("even", lambda size: size % 2 == 0)] = 32
    clip_frames: Size = 20
    decoded_frames: Size = 2
    shuffle_colours: bool = True
    classifier_boost: PositiveFloat = 10.0
    reconstruction_weight: NonNegativeFloat = 0.1
    similarity_weight: NonNegativeFloat = 0.005

    @classmethod
    def paper(cls) -> Self:
        return cls(
            width=64,
            decoded_frames=20,
            shuffle_colours=False,
            classifier_boost=1.0,
            learning_rate=1e-4,
            schedule="constant",
            mirror=False,
            virtual_subjects=0,
        )


@dataclass(frozen=True, kw_only=True)
class MvgsrSettings(Settings):
    steps: PositiveInt = 400
    learning_rate: PositiveFloat = 2e-3
    width: Width = 16
    latent_size: Size = 64
    centre: bool = True
    sigma: PositiveFloat = 0.3
    batch_size: Size = 32
    langevin_steps: Size = 20
    step_size: PositiveFloat = 0.1
    limit_step_size: bool = True
    inference_steps: Size = 30

    @classmethod
    def paper(cls) -> Self:
        return cls(
            width=64,
            latent_size=100,
            centre=False,
            limit_step_size=False,
            learning_rate=2e-4,
            schedule="constant",
            mirror=False,
            virtual_subjects=0,
        )


SETTINGS: dict[str, type[Settings]] = {"gaitnet": GaitNetSettings, "mvgsr": MvgsrSettings}
