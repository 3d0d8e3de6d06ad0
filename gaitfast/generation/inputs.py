"""What generation starts from: a run, and a store's images or a user's image and mask."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.files import PathLike
from gaitfast.data import Store, read_image
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import decode_frame, decode_mask
from gaitfast.imaging.pictures import decode_gei, fit_height, read_file_as, resize
from gaitfast.models.views import SIDE, ViewGenerator, face_tensor, observe
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.runs import Run, load_recogniser

logger = logging.getLogger(__name__)


def load_generators(run: Run, device: str | torch.device) -> ViewGenerator:
    model = load_recogniser(run, device)
    if not isinstance(model, ViewGenerator):
        raise GaitfastError(
            f"{run.path} is a run of {run.record.method}, which generates no views. Train mvgsr."
        )
    return model


def read_picture(path: Path, model: ViewGenerator, mask: PathLike | None = None) -> Tensor:
    """A face or a GEI, whichever the model generates: [1, C, 64, 64]. What a `mask` hides isn't judged."""
    if model.settings.faces:
        return face_tensor(read_image(path, model.mean_images.shape[1]))[None]
    hidden = None if mask is None else _read_hidden(mask, path)
    return torch.from_numpy(read_file_as(path, lambda data: decode_gei(data, hidden)))[None, None]


def _read_hidden(path: PathLike, picture: Path) -> np.ndarray:
    mask, (height, width, _) = read_file_as(path, decode_mask), read_file_as(picture, decode_frame).shape
    if mask.shape != (height, width):
        raise GaitfastError(
            f"The mask {path} is {mask.shape[1]}×{mask.shape[0]} pixels, but {picture} is {width}×{height}. "
            "Save it at the image's size."
        )
    return mask > mask.max() / 2


def read_visible(path: Path, picture: Path, model: ViewGenerator) -> Tensor:
    """bool [1, 1, 64, 64]: the pixels of the scaled picture in which no hidden pixel has any part."""
    hidden = _read_hidden(path, picture).astype(np.float32)
    visible = (resize(hidden, SIDE, SIDE) if model.settings.faces else fit_height(hidden)) == 0
    if visible.all() or not visible.any():
        raise GaitfastError(
            f"The mask {path} hides {'none' if visible.all() else 'all'} of the image once it is scaled. "
            "Make it white where the image is to be filled in, and black elsewhere."
        )
    return torch.from_numpy(visible)[None, None]


def choose_view(model: ViewGenerator, view: str | None, image: Tensor, visible: Tensor) -> int:
    candidates = model.view_numbers(model.views if view is None else [view])
    images, weights = observe(image, visible, model.settings)
    number = model.likeliest_view(images, candidates, weights)
    if len(candidates) > 1:
        logger.info("The image is taken to have the view %s, which explains it best.", model.views[number])
    return number


def split_store(
    run: Run, data: PathLike, protocol: PathLike | Protocol | None
) -> tuple[Store, Protocol, list[int], list[int]]:
    store = Store(data)
    run.check_store(store)
    try:
        chosen = load_protocol(run.record.protocol if protocol is None else protocol, store)
    except GaitfastError as error:
        if protocol is not None:
            raise
        raise GaitfastError(
            f"{run.path} was trained with the protocol {run.record.protocol}, which isn't built in. "
            "Give its file as the protocol."
        ) from error
    return store, chosen, *chosen.split(store.walks)


def refuse_options(source: str, **options: object) -> None:
    if given := [name.replace("_", "-") for name, value in options.items() if value]:
        raise GaitfastError(f"The option {given[0]} doesn't apply to {source}. Leave it out.")
