"""GaitNet's settings."""

from typing import Annotated, ClassVar, Literal, Self

from gaitfast.core.schema import Float, Int, NonNegativeFloat, PositiveFloat, between, rule
from gaitfast.models.settings import Settings, Size, Width


class GaitNetSettings(Settings):
    ADDED: ClassVar = {
        2: {
            "validation_share": 0.0,
            "identity_loss": "incremental",
            "frame_step": 1,
            "row_size": 0,
            "colour_path": False,
            "width_jitter": 0.0,
            "whiten": False,
        },
        3: {"pair_by": "condition"},
        4: {"kept_whitening": 0.0},
    }
    SHAPE: ClassVar = (
        "width",
        "columns",
        "appearance_size",
        "pose_size",
        "lstm_size",
        "lstm_layers",
        "row_size",
    )
    PRETRAINING: ClassVar = {
        "steps": 7000,
        "appearance_size": 256,
        "pose_size": 64,
        "lstm_layers": 2,
        "lstm_share": 0.15,
        "virtual_subjects": 0,
        "validation_share": 0.0,
        "identity_loss": "metric",
        "temperature": 0.15,
        "width_jitter": 0.5,
        "decoded_frames": 1,
    }

    learning_rate: PositiveFloat = 3e-3
    width: Width = 16
    columns: Annotated[Int, rule("32, 48 or 64", lambda count: count in (32, 48, 64))] = 48
    appearance_size: Size = 288
    pose_size: Size = 32
    lstm_size: Size = 256
    lstm_layers: Annotated[Int, between(1, 16)] = 3
    batch_size: Annotated[Size, rule("even", lambda size: size % 2 == 0)] = 32
    clip_frames: Size = 8
    frame_step: Annotated[Int, between(1, 64)] = 3
    decoded_frames: Size = 2
    pair_by: Literal["appearance", "condition"] = "appearance"
    width_jitter: Annotated[Float, between(0, 2)] = 1.0
    shuffle_colours: bool = True
    classifier_boost: PositiveFloat = 10.0
    identity_loss: Literal["incremental", "averaged", "single", "autoencoder", "metric"] = "incremental"
    reconstruction_weight: NonNegativeFloat = 0.1
    similarity_weight: NonNegativeFloat = 0.005
    row_size: Annotated[Int, between(0, 512)] = 32
    metric_weight: PositiveFloat = 300.0
    temperature: PositiveFloat = 0.1
    lstm_share: Annotated[Float, rule("above 0 and below 1", lambda share: 0 < share < 1)] = 0.1
    colour_path: bool = True
    whiten: bool = True
    kept_whitening: Annotated[Float, between(0, 1)] = 0.0

    def fine_tuning(self, subjects: int) -> dict[str, object]:
        kept = ("clip_frames", "frame_step", "temperature", "lstm_share")
        return {
            **super().fine_tuning(subjects),
            **{name: getattr(self, name) for name in kept},
            # A few people are soon learned by heart, so the fewer there are, the less the weights may move.
            "steps": min(max(30 * subjects, 300), 1000),
            "learning_rate": min(max(15 * subjects, 100), 1000) / 1e6,
            "kept_whitening": round(3 / (3 + subjects), 3) if self.whiten else 0.0,
            "identity_loss": "metric",
            "virtual_subjects": 4096,
        }

    @classmethod
    def paper(cls) -> Self:
        return cls(
            steps=20_000,
            learning_rate=1e-4,
            schedule="constant",
            mirror=False,
            virtual_subjects=0,
            validation_share=0.0,
            width=64,
            columns=32,
            clip_frames=20,
            frame_step=1,
            decoded_frames=20,
            width_jitter=0.0,
            shuffle_colours=False,
            classifier_boost=1.0,
            row_size=0,
            colour_path=False,
            whiten=False,
        )
