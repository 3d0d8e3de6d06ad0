"""A few generated images for a report, laid out as in the paper's Fig. 2 to 4."""

from collections.abc import Sequence

import numpy as np
import torch

from gaitfast.data import Store
from gaitfast.generation.album import side_by_side, spread, stack_strips
from gaitfast.generation.completion import COMPLETION_HEADINGS, complete_walks
from gaitfast.generation.rotation import rotate_pairs, rotation_headings
from gaitfast.models.views import MISSING, ViewGenerator, group_views

ROWS = 6


def illustrate(model: ViewGenerator, store: Store, indices: Sequence[int]) -> dict[str, np.ndarray]:
    """Pictures by caption, from a few of these walks or faces, which are in views that the model knows."""
    if not indices:
        return {}
    views = model.views
    examples = group_views(store, indices, views)
    examples = examples[spread(len(examples), ROWS)]
    pictures, sources = _rotations(model, store, examples)
    originals = ", ".join(views[source] for source in sources)
    caption = (
        f"Each row has an original {'face' if model.settings.faces else 'GEI'} (views {originals}), then a "
        f"generated and a true one in each of the views {', '.join(views)}."
    )
    found = {caption: pictures}
    if (pattern := model.settings.occlusion) != "none":
        shown = [int(row[source]) for row, source in zip(examples, sources, strict=True)]
        completed = complete_walks(model, store, shown, pattern, together=False)
        strips = torch.cat([side_by_side(block.columns(model.settings)) for block in completed])
        found[f"Each row has an image hidden by {pattern}, its completion and the truth."] = stack_strips(
            strips, COMPLETION_HEADINGS
        )
    return found


def _rotations(model: ViewGenerator, store: Store, examples: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The picture, and each row's source view. The views take turns."""
    strips, sources, targets = [], [], range(examples.shape[1])
    for turn, row in enumerate(examples):
        present = np.flatnonzero(row != MISSING)
        sources.append(int(present[turn * max(1, len(present) // ROWS) % len(present)]))
        (rotated,) = rotate_pairs(model, store, np.array([[row[sources[-1]], *row]]), sources[-1], targets)
        strips.append(side_by_side(rotated.columns(model.settings)))
    return stack_strips(torch.cat(strips), rotation_headings("", model.views)), sources
