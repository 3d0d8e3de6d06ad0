"""Draws walkers in each other's poses, with a model that separates pose from appearance."""

from pathlib import Path

import torch

from gaitfast.core.files import PathLike, refuse_existing, write_atomically
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import encode_png
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.runs import Run, load_recogniser

ZOOM = 2


def write_swap_grid(
    run: PathLike,
    data: PathLike,
    picture: PathLike,
    *,
    protocol: PathLike | Protocol,
    appearance: str | None = None,
    pose: str | None = None,
    device: str | torch.device = "auto",
) -> None:
    """Draws some of the protocol's test subjects in each other's poses, as a new PNG file.

    Args:
        appearance: the condition to take appearances from, such as "cl-01". By default, any.
        pose: the same for poses.
    """
    trained, store, protocol, picture = Run(run), Store(data), load_protocol(protocol, data), Path(picture)
    if picture.suffix.lower() != ".png":
        raise GaitfastError(f"The picture's name must end in .png, and {picture} doesn't.")
    refuse_existing(picture)
    recogniser = load_recogniser(trained, device)
    trained.check_store(store)
    if not (test := protocol.split(store.walks)[1]):
        raise protocol.misfit(store.walks, "no test subjects")
    if (grid := recogniser.swap_grid(store, test, appearance, pose)) is None:
        raise GaitfastError(f"{trained.path} has no decoder: only a GaitNet that was trained on eq. 3 does.")
    write_atomically(picture, encode_png(grid.repeat(ZOOM, 0).repeat(ZOOM, 1)))
