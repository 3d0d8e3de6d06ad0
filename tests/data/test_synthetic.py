import subprocess
import sys

import numpy as np
import pytest
import torch

from gaitfast.data import Store, write_synthetic_store
from gaitfast.errors import GaitfastError

SMALL = {"subjects": 1, "views": ["090"], "conditions": ["nm-01"], "frames": 5, "seed": 0}


def written(path, **options):
    summary = write_synthetic_store(path, **SMALL | options)
    assert not summary.skipped
    return Store(path)


def test_the_seed_fixes_each_walk_whatever_else_is_rendered(tmp_path):
    state = torch.get_rng_state()
    alone = written(tmp_path / "alone").frames(0)
    assert np.array_equal(written(tmp_path / "more", subjects=2, views=["090", "000"]).frames(1), alone)
    assert not np.array_equal(written(tmp_path / "other", seed=1).frames(0), alone)
    assert torch.equal(torch.get_rng_state(), state)


def test_every_view_shows_the_whole_walker(tmp_path):
    views = [f"{degrees:03d}" for degrees in range(0, 181, 18)]
    store = written(tmp_path / "store", subjects=3, views=views, conditions=["bg-01", "cl-01"])
    assert store.channels == 3 and [walk.view for walk in store.walks] == views * 6
    assert {walk.length for walk in store.walks} == {5}
    assert store.geis[:, 0].any(1).all() and store.geis[:, -1].any(1).all()


def test_shape_tells_identity_and_colour_does_not(tmp_path):
    store = written(tmp_path / "store", subjects=12, conditions=["nm-01", "nm-02"], frames=20)

    def rank1(features):
        return (np.linalg.norm(features[1::2, None] - features[::2], axis=2).argmin(1) == range(12)).mean()

    colours = [store.frames(index).sum((0, 2, 3)) / store.masks(index).sum() for index in range(24)]
    assert rank1(store.geis.reshape(24, -1)) > 0.8
    assert rank1(np.array(colours)) < 0.35


def test_kept_clothes_have_the_same_colours_in_every_walk_of_a_condition(tmp_path):
    conditions = ["cl-01", "cl-02", "nm-01", "nm-02"]
    store = written(tmp_path / "store", subjects=6, conditions=conditions, frames=20, keep_clothes=True)
    colours = np.array([store.frames(i).sum((0, 2, 3)) / store.masks(i).sum() for i in range(24)])
    assert np.linalg.norm(colours[1::2, None] - colours[::2], axis=2).argmin(1).tolist() == list(range(12))


def test_bags_and_coats_add_to_the_outline(tmp_path):
    bag, coat, normal = written(tmp_path / "s", conditions=["bg-01", "cl-01", "nm-01"], frames=40).geis
    assert min(bag.sum(), coat.sum()) > 1.05 * normal.sum()


@pytest.mark.parametrize(
    "wrong", [{"subjects": 0}, {"frames": 2}, {"views": ["side"]}, {"conditions": "nm-01"}]
)
def test_wrong_arguments_are_named(tmp_path, wrong):
    with pytest.raises(GaitfastError, match=next(iter(wrong))):
        written(tmp_path / "store", **wrong)


def test_killing_the_writer_leaves_no_store_and_no_workers(tmp_path):
    script = (
        "import os, sys, torch; from gaitfast.data import write_synthetic_store as write\n"
        "torch.set_num_threads(2)\n"
        "write(sys.argv[1], subjects=9, frames=9, seed=0, progress=lambda *_: os.kill(os.getpid(), 9))"
    )
    # Workers share the captured pipes, so this returns only once they are gone too.
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "store"], capture_output=True, timeout=120)
    assert run.returncode == -9, run.stderr
    assert not (tmp_path / "store").exists()
