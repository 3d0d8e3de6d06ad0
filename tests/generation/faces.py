"""Synthetic stand-ins for faces, with the labels of the CMU set."""

from itertools import product

import numpy as np

from gaitfast.data import AlignedWalk, Walk
from tests.toy import toy_run, write_store

POSES = {"left": -12, "right": 12, "straight": 0}
EXPRESSIONS = ("angry-open", "happy-open", "neutral-open", "sad-open")
FACES = [
    Walk(f"p{person}", expression, pose, 1)
    for person, expression, pose in product(range(6), EXPRESSIONS, POSES)
    if (person, expression, pose) != (5, "neutral-open", "left")
]


def draw_face(face, channels):
    """A disc that moves with the pose. Its size and shade, and the backdrop's, belong to the person."""
    rows, columns = np.ogrid[:64, :64]
    random = np.random.default_rng(int(face.subject[1:]))
    radius = random.integers(14, 22) + EXPRESSIONS.index(face.condition) / 4
    disc = np.hypot(rows - 32, columns - 32 - POSES[face.view]) < radius
    shades = (channels, 1, 1)
    return np.where(disc, random.integers(140, 250, shades), random.integers(5, 110, shades)).astype(np.uint8)


def face_store(path, channels=1, spoil=lambda face, image: image):
    images = (spoil(face, draw_face(face, channels)) for face in FACES)
    aligned = (
        AlignedWalk(face, image[None], None, image.mean(0, np.float32) / 255)
        for face, image in zip(FACES, images, strict=True)
    )
    return write_store(path, aligned, {"content": "image"})


def face_run(store, path, settings=None, **options):
    settings = {"virtual_subjects": 0, **(settings or {})}
    return toy_run("mvgsr", store, path, settings, protocol="cmu-faces", **options)
