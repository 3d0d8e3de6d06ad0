"""The paper's Fig. 4 and 5: frames decoded from one walker's appearance and another's pose."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.network import GaitNet, central_columns

APPEARANCES, POSES = 4, 8
GREY = 0.5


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
    frames = [model.pixels(store, index)[store.walks[index].length // 2] for index in walks]
    central = central_columns(np.stack(frames), model.settings.columns)
    return torch.tensor(central, device=next(model.parameters()).device) / 255
