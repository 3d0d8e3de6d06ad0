"""Drawn faces named like the CMU faces, toy walkers named like CASIA-B, and a folder for a manifest."""

import pickle
from functools import partial
from itertools import product

import cv2
import numpy as np

from tests import toy
from tests.data.trees import pack
from tests.standins.casia import prepared, silhouettes

GAZES = {"straight": (0, 0), "left": (-7, 0), "right": (7, 0), "up": (0, -6)}
MOUTHS = {"angry": 1, "happy": 5, "neutral": 2, "sad": 3}


def face(subject, pose, mood, eyes):
    image = np.full((60, 64), 40 + 10 * subject, np.uint8)
    x, y = np.add((32, 30), GAZES[pose]).tolist()
    cv2.ellipse(image, (32, 30), (15 + subject, 22), 0, 0, 360, 190, -1)
    cv2.ellipse(image, (x, y + 10), (6, MOUTHS[mood]), 0, 0, 360, 70, -1)
    for side in (-6, 6):
        cv2.circle(image, (x + side, y - 5), 2 if eyes == "open" else 5, 10, -1)
    return cv2.imencode(".pgm", image)[1].tobytes()


def cmu_faces(path):
    faces = product(range(6), GAZES, MOUTHS, ("open", "sunglasses"))
    pack(path, (("faces/p{0}/p{0}_{1}_{2}_{3}_2.pgm".format(*key), face(*key)) for key in faces))


def casia_b(path):
    """A few subjects from either side of each protocol's split."""
    conditions = [f"nm-0{number}" for number in range(1, 7)] + ["bg-01", "bg-02", "cl-01", "cl-02"]
    views = [f"{degrees:03d}" for degrees in range(0, 181, 18)]
    subjects = [*range(1, 5), *range(121, 125)]
    settings = {"content": "silhouette", "size": [64, 64], "alignment": 1}
    toy.toy_store(path, toy.toy_walks(subjects, sorted(conditions), views), preprocessing=settings)


def casia_b_pickles(path):
    for subject, condition, view in product(range(73, 77), ("nm-01", "nm-05"), ("000", "090")):
        pngs = (np.frombuffer(png, np.uint8) for _, png in silhouettes(subject, condition, view))
        (folder := path / f"{subject:03d}/{condition}/{view}").mkdir(parents=True)
        (folder / f"{view}.pkl").write_bytes(pickle.dumps(np.stack([cv2.imdecode(png, 0) for png in pngs])))


def recordings(path):
    for subject, name in enumerate(("monday/take 1", "tuesday/take 7"), 1):
        (path / name).mkdir(parents=True)
        for number, png in silhouettes(subject, "1", "90"):
            (path / name / f"{number}.png").write_bytes(png)


STAND_INS = {
    "cmu-faces.tar.gz": cmu_faces,
    "stores/faces": partial(prepared, "cmu-faces"),
    "stores/casia-b": casia_b,
    "CASIA-B-pkl": casia_b_pickles,
    "recordings": recordings,
}
