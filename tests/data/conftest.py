from pathlib import Path

import cv2
import numpy as np
import pytest

from gaitfast.data import Store, prepare
from tests.data.trees import WALK, files, pack


@pytest.fixture(scope="session")
def scene():
    """Twelve colour frames of one synthetic walk across a 240×160 scene, and their 0/255 masks.

    They are a file, so that the tests of reading and alignment don't change with the renderer.
    """
    with np.load(Path(__file__).with_name("walk.npz")) as walk:
        return walk["frames"], walk["masks"]


@pytest.fixture
def masks(scene):
    return scene[1].copy()


@pytest.fixture
def save():
    """`save(folder, images)` writes one file an image, named by its number from 1."""

    def save(folder, images, name="{:03d}.png"):
        folder.mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images, 1):
            path = folder / name.format(number)
            path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1])
        return folder

    return save


@pytest.fixture
def tree(tmp_path, masks, save):
    save(tmp_path / "tree" / WALK, masks)
    save(tmp_path / "tree/002/nm-01/090", masks[:7, :, ::-1])
    return tmp_path / "tree"


@pytest.fixture
def prepared(tmp_path):
    def prepared(source, **options):
        destination = tmp_path / f"store-{len(list(tmp_path.iterdir()))}"
        summary = prepare(source, destination, **{"workers": 1, **options})
        return Store(destination), "\n".join(summary.skipped)

    return prepared


@pytest.fixture(params=["folder", "archive"])
def either(request):
    """`either(folder)` is that folder, and in a second run an archive of it inside a wrapping folder."""
    if request.param == "folder":
        return lambda folder: folder
    return lambda folder: pack(folder.with_suffix(".zip"), files(folder, "my données/"))
