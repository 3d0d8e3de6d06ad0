"""GaitNet's Fig. 4 and 5: frames decoded from one walker's appearance and another's pose."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.core.devices import choose_device
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.protocol import Protocol, load_protocol
from gaitfast.models.gaitnet import GaitNet, central_columns
from gaitfast.runs import Run

APPEARANCES, POSES = 4, 8
GREY = 0.5
ZOOM = 2


def choose_walks(
    store: Store, indices: Sequence[int], appearance: str | None = None, pose: str | None = None
) -> tuple[list[int], list[int]]:
    """Walks in these conditions to take appearances and poses from, in the view that shows the most."""
    widths: Counter[str] = Counter()
    for index in indices:
        widths[store.walks[index].view] += int(store.geis[index].any(0).sum())
    (view, _), *_ = widths.most_common()

    def one_a_subject(condition: str | None) -> list[int]:
        fitting = {
            walk.subject: index
            for index in reversed(indices)
            if (walk := store.walks[index]).view == view and condition in (None, walk.condition)
        }
        if not fitting:
            raise GaitfastError(f"{store.path} has no such test walks: condition {condition}, view {view}.")
        return sorted(fitting.values())

    return one_a_subject(appearance)[:APPEARANCES], one_a_subject(pose)[-POSES:]


@torch.no_grad()
def swap_grid(model: GaitNet, store: Store, appearances: Sequence[int], poses: Sequence[int]) -> np.ndarray:
    """uint8 [H, W, 3]. The first row and column are the sources. The last of each is the zero vector."""
    left, top = (_one_frame_each(model, store, walks) for walks in (appearances, poses))
    appearance = nn.functional.pad(model.encode(left)[0], (0, 0, 0, 1))
    pose = nn.functional.pad(model.encode(top)[1], (0, 0, 0, 1))
    decoded = [model.decode(one.expand(len(pose), -1), pose).float() for one in appearance]
    grey = torch.full_like(left[:1], GREY)
    rows = [torch.cat([0 * grey, top, grey])]
    rows += [torch.cat(row) for row in zip(torch.cat([left, grey]).split(1), decoded, strict=True)]
    picture = torch.cat([torch.cat(list(row), 2) for row in rows], 1).expand(3, -1, -1)
    return picture.permute(1, 2, 0).mul(255).round().byte().contiguous().cpu().numpy()


def _one_frame_each(model: GaitNet, store: Store, walks: Sequence[int]) -> Tensor:
    frames = [store.frames(index)[store.walks[index].length // 2] for index in walks]
    central = central_columns(np.stack(frames), model.settings.columns)
    return torch.tensor(central, device=next(model.parameters()).device) / 255


def write_swap_grid(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    picture: str | os.PathLike[str],
    *,
    protocol: str | os.PathLike[str] | Protocol,
    appearance: str | None = None,
    pose: str | None = None,
    device: str | torch.device = "auto",
) -> None:
    """Draws `swap_grid` for some of the protocol's test subjects as a new PNG file.

    Args:
        appearance, pose: the conditions to take each from, such as "cl-01" and "nm-01". By default, any.
    """
    trained, store, protocol, picture = Run(run), Store(data), load_protocol(protocol), Path(picture)
    if picture.suffix.lower() != ".png" or picture.exists():
        raise GaitfastError(f"The picture must be a new file whose name ends in .png, and {picture} isn't.")
    model = trained.load_model(choose_device(device))
    if not isinstance(model, GaitNet) or not model.settings.reconstruction_weight:
        raise GaitfastError(f"{trained.path} has no decoder: only a GaitNet that was trained on eq. 3 does.")
    trained.check_store(store)
    if not (test := protocol.split(store.walks)[1]):
        raise protocol.misfit(store.walks, "no test subjects")
    grid = swap_grid(model, store, *choose_walks(store, test, appearance, pose))
    large = cv2.resize(grid[..., ::-1], None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_NEAREST)
    picture.write_bytes(cv2.imencode(".png", large)[1].tobytes())
