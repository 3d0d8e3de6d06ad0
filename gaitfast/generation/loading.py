"""What generation starts from: an MvGSR run, and a user's image and mask."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.devices import choose_device
from gaitfast.data import read_gei, read_image
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import decode_frame, decode_mask
from gaitfast.imaging.pictures import fit_height, read_file_as, resize
from gaitfast.models.mvgsr import Mvgsr
from gaitfast.models.observations import SIDE, face_tensor
from gaitfast.runs import Run


def load_generators(run: Run, device: str | torch.device) -> Mvgsr:
    model = run.load_model(choose_device(device))
    if not isinstance(model, Mvgsr):
        raise GaitfastError(f"{run.path} is a run of GaitNet. Only MvGSR generates views: train mvgsr.")
    return model.requires_grad_(False)


def read_picture(path: Path, model: Mvgsr) -> Tensor:
    """A face or a GEI, whichever the model generates: [1, C, 64, 64]."""
    if model.settings.faces:
        return face_tensor(read_image(path, model.channels))[None]
    return torch.from_numpy(read_gei(path))[None, None]


def read_visible(path: Path, picture: Path, model: Mvgsr) -> Tensor:
    """bool [1, 1, 64, 64]: the pixels of the scaled picture in which no hidden pixel has any part."""
    mask, (height, width, _) = read_file_as(path, decode_mask), read_file_as(picture, decode_frame).shape
    if mask.shape != (height, width):
        raise GaitfastError(
            f"The mask {path} is {mask.shape[1]}×{mask.shape[0]} pixels, but {picture} is {width}×{height}. "
            "Save it at the image's size."
        )
    hidden = (mask > mask.max() / 2).astype(np.float32)
    visible = (resize(hidden, SIDE, SIDE) if model.settings.faces else fit_height(hidden)) == 0
    if visible.all() or not visible.any():
        raise GaitfastError(
            f"The mask {path} hides {'none' if visible.all() else 'all'} of the image once it is scaled. "
            "Make it white where the image is to be filled in, and black elsewhere."
        )
    return torch.from_numpy(visible)[None, None]
