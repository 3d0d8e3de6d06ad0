"""Toy walkers in the layouts of CASIA-A and CASIA-C, their stores, and runs on those."""

from functools import partial
from itertools import product

import cv2
import numpy as np

from gaitfast.data import Store, Walk, prepare
from tests import toy
from tests.data.trees import pack
from tests.standins import stand_in

FRAMES = 16
CASIA_C_WALKS = ["fn00", "fn01", "fn02", "fn03", "fs00", "fs01", "fq00", "fq01", "fb00", "fb01"]


def silhouettes(subject, condition, view):
    """Each frame's number and PNG."""
    masks = toy.draw(Walk(str(subject), condition[-1], view, FRAMES), 1).frames[:, 0]
    # Holes in the trunk, or evaluation would refuse two walks as copies.
    masks[:, 8:24, 31:33] = 255 * np.random.default_rng([subject, *f"{condition}{view}".encode()]).integers(
        2, size=(16, 2)
    )
    return [
        (number, cv2.imencode(".png", np.pad(mask, 4))[1].tobytes()) for number, mask in enumerate(masks, 1)
    ]


def casia_a(path):
    names = {subject: "xy" + chr(ord("a") + subject) for subject in range(20)}
    members = (
        (f"{names[subject]}/{view}_{walk}/{names[subject]}-{view}_{walk}-{number:03d}.png", png)
        for subject, view, walk in product(names, ("00", "45", "90"), "1234")
        for number, png in silhouettes(subject, walk, view)
    )
    pack(path, members)


def casia_c(path):
    members = (
        (f"{subject:03d}/{walk}/{number:03d}.png", png)
        for subject, walk in product(range(1, 41), CASIA_C_WALKS)
        for number, png in silhouettes(subject, walk, "90")
    )
    pack(path, members)


def prepared(name, path):
    prepare(stand_in(f"{name}.tar.gz"), path, workers=1)


def trained(method, name, path):
    toy.toy_run(method, Store(stand_in(f"stores/{name}")), path, protocol=name)


STAND_INS = {
    "casia-a.tar.gz": casia_a,
    "casia-c.tar.gz": casia_c,
    "stores/casia-a": partial(prepared, "casia-a"),
    "stores/casia-c": partial(prepared, "casia-c"),
    "runs/gaitnet": partial(trained, "gaitnet", "casia-a"),
    "runs/mvgsr": partial(trained, "mvgsr", "casia-a"),
    "runs/casia-c": partial(trained, "gaitnet", "casia-c"),
}
