from dataclasses import replace

import numpy as np
import pytest
import torch

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.mvgsr.examples import ExampleTable
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.registry import find_method
from gaitfast.models.views import draw_visible
from tests.generation.faces import FACES, face_run, face_store
from tests.toy import draw, toy_run, toy_store, toy_walks, write_store

PATTERNS = {"R0.5": 2048, "R0.9": 3687, "B20": 400}


def hide(pattern, walk, image, filler):
    return np.where(draw_visible(pattern, 0, [walk])[0, 0], image, filler).astype(image.dtype)


@pytest.mark.parametrize(("pattern", "hidden"), PATTERNS.items())
def test_each_image_has_one_mask_of_its_own(pattern, hidden):
    masks = draw_visible(pattern, 0, FACES[:8])
    assert (~masks).sum((1, 2, 3)).tolist() == [hidden] * 8 and len(masks.unique(dim=0)) == 8
    assert torch.equal(draw_visible(pattern, 0, FACES[5:6])[0], masks[5])
    assert not torch.equal(draw_visible(pattern, 1, FACES[:8]), masks)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("kind", ["faces", "geis"])
def test_nothing_is_learned_from_a_hidden_pixel(kind, pattern, tmp_path):
    def model_when_hidden_pixels_are(filler):
        data, run, settings = tmp_path / f"data{filler}", tmp_path / f"run{filler}", {"occlusion": pattern}
        if kind == "faces":
            store = face_store(data, 3, lambda face, image: hide(pattern, face, image, 255 * filler))
            return face_run(store, run, settings).model_file.read_bytes()
        data.mkdir()
        walks = (draw(walk, 1) for walk in toy_walks())
        write_store(data, (replace(w, gei=hide(pattern, w.walk, w.gei, filler)) for w in walks), {"toy": 1})
        return toy_run("mvgsr", Store(data), run, settings).model_file.read_bytes()

    assert model_when_hidden_pixels_are(0) == model_when_hidden_pixels_are(1)


def test_mirrored_and_virtual_examples_keep_their_visible_pixels(tmp_path):
    store, ids = toy_store(tmp_path / "data", toy_walks(range(1, 4))), np.arange(12)
    whole, hidden = (
        ExampleTable(
            store, range(12), ["000", "090"], MvgsrSettings(virtual_subjects=6, occlusion=pattern)
        ).read(ids)
        for pattern in ("none", "B20")
    )
    assert hidden.weights.min() == 0 and hidden.weights.mean() == pytest.approx(0.9, abs=0.02)
    untouched = hidden.weights > 0.9999
    torch.testing.assert_close(hidden.images[untouched], whole.images[untouched], rtol=0, atol=1e-3)


@pytest.mark.parametrize("pattern", ["R1", "R0.99999", "R0.0", "B64", "B0", "0.5", "r0.5"])
def test_a_pattern_that_is_not_one_is_refused(pattern):
    with pytest.raises(GaitfastError, match=r"occlusion: must be .*R0\.5"):
        find_method("mvgsr").choose_settings("default", {"occlusion": pattern})
