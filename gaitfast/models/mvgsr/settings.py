"""MvGSR's settings."""

from typing import Annotated, ClassVar, Literal, Self

from gaitfast.core.schema import Int, PositiveFloat, PositiveInt, between
from gaitfast.models.settings import Size, Width
from gaitfast.models.views import ImageSettings

# What each recipe changes for a store of faces. Face protocols hold out pictures, not people.
FACES: dict[str, dict[str, object]] = {
    "default": {
        "faces": True,
        "steps": 400,
        "latent_size": 16,
        "sigma": 1.0,
        "step_size": 0.3,
        "distance": "angular",
        "mirror": False,
        "virtual_subjects": 0,
        "validation_share": 0.0,
    },
    "paper": {"faces": True},
}


class MvgsrSettings(ImageSettings):
    ADDED: ClassVar = {
        2: {
            "validation_share": 0.0,
            "faces": False,
            "occlusion": "none",
            "dark_start": True,
            "chain_start": "components",
            "inference": "mode",
            "longest_move": 1e9,
            "distance": "angular",
        }
    }

    steps: PositiveInt = 800
    learning_rate: PositiveFloat = 4e-3
    virtual_subjects: Annotated[Int, between(0, 100_000)] = 1024
    width: Width = 16
    latent_size: Size = 64
    centre: bool = True
    dark_start: bool = True
    sigma: PositiveFloat = 0.3
    batch_size: Size = 32
    chain_start: Literal["components", "prior"] = "components"
    langevin_steps: Size = 5
    step_size: PositiveFloat = 0.1
    limit_step_size: bool = True
    inference: Literal["mode", "sample"] = "mode"
    inference_steps: Size = 30
    longest_move: PositiveFloat = 0.5
    distance: Literal["whitened", "angular", "plain"] = "whitened"

    def __post_init__(self) -> None:
        for name in ("mirror", "virtual_subjects"):
            if self.faces and getattr(self, name):
                raise ValueError(f"{name}: is for walkers, and must be off for faces")

    @classmethod
    def paper(cls) -> Self:
        return cls(
            steps=2000,
            learning_rate=2e-4,
            schedule="constant",
            mirror=False,
            virtual_subjects=0,
            validation_share=0.0,
            width=64,
            latent_size=100,
            centre=False,
            dark_start=False,
            chain_start="prior",
            langevin_steps=20,
            limit_step_size=False,
            inference="sample",
            inference_steps=200,
            distance="plain",
        )
