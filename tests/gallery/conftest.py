"""Small models that can tell very different synthetic walkers apart, and videos of such walkers."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from gaitfast.data import AlignedWalk, Store, write_synthetic_store
from gaitfast.evaluation import Protocol
from gaitfast.imaging.align import preprocessing
from tests import toy
from tests.cli.test_commands import gaitfast  # noqa: F401
from tests.video.scenes import Walk, backdrop, film, pictures

PROTOCOL = Protocol(
    name="walkers",
    train=24,
    gallery=["nm-01"],
    probes={"nm": {"conditions": ["nm-02"], "gallery_views": "same"}},
)
SETTINGS = {"gaitnet": {"steps": 30, "width": 4, "row_size": 8, "batch_size": 16}, "mvgsr": {}}


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """The same 32 walkers in colour and as silhouettes."""
    folder = tmp_path_factory.mktemp("stores")
    conditions = ("nm-01", "nm-02", "nm-03")
    write_synthetic_store(
        folder / "colour", subjects=32, views=["090"], conditions=conditions, frames=20, seed=5
    )
    colour = Store(folder / "colour")
    walks = (
        AlignedWalk(walk, colour.masks(index)[:, None], None, colour.geis[index])
        for index, walk in enumerate(colour.walks)
    )
    return {"colour": colour, "masks": toy.write_store(folder / "masks", walks, preprocessing(colour=False))}


@pytest.fixture(scope="session")
def trained(stores, tmp_path_factory):
    @cache
    def run(method="gaitnet", content="masks"):
        path = tmp_path_factory.mktemp("run")
        return toy.toy_run(method, stores[content], path, SETTINGS[method], protocol=PROTOCOL).path

    return run


@pytest.fixture(scope="session")
def run(trained):
    return trained()


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """`video(person, take)`: two seconds of one walker."""
    pytest.importorskip("av")
    folder = tmp_path_factory.mktemp("videos")

    @cache
    def make(person, take=0):
        walk = Walk.of(person, phase=0.3 * take)
        return film(folder / f"{person}-{take}.mp4", [walk], seconds=2)

    return make


@pytest.fixture(scope="session")
def silhouettes(tmp_path_factory):
    """`silhouettes(person, take, frames)`: a folder of one walker's masks."""

    @cache
    def make(person, take=0, frames=40):
        folder, walk = tmp_path_factory.mktemp("silhouettes"), replace(Walk.of(person), phase=0.3 * take)
        list(pictures([walk], np.arange(frames) / 25, backdrop(), keep_masks=True))
        for number, mask in enumerate(walk.masks):
            cv2.imwrite(str(folder / f"{number}.png"), mask)
        return folder

    return make
