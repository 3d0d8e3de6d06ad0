"""Stores and runs small enough for tests. The runs in tests/runs/fixtures were trained on these walks."""

import json
import zlib
from dataclasses import asdict
from itertools import product

import numpy as np

from gaitfast.core.files import contents_checksum
from gaitfast.data import AlignedWalk, Store, Walk
from gaitfast.evaluation import Protocol
from gaitfast.training import train

PROTOCOL = Protocol(
    name="toy",
    subjects=11,
    train=7,
    gallery=["a"],
    probes={
        "cross-view": {"conditions": ["b"], "gallery_views": "other"},
        "same-view": {"conditions": ["b"], "gallery_views": "same"},
    },
)
SETTINGS = {
    "gaitnet": {
        "steps": 6,
        "width": 2,
        "appearance_size": 5,
        "pose_size": 6,
        "lstm_size": 8,
        "lstm_layers": 2,
        "batch_size": 4,
        "clip_frames": 4,
        "frame_step": 2,
        "row_size": 2,
        "virtual_subjects": 3,
    },
    "mvgsr": {
        "steps": 6,
        "width": 1,
        "latent_size": 3,
        "batch_size": 5,
        "langevin_steps": 2,
        "inference_steps": 3,
        "virtual_subjects": 3,
    },
}
METHODS = list(SETTINGS)


def toy_walks(subjects=range(1, 12), conditions="ab", views=("000", "090")):
    return [
        Walk(f"{subject:03d}", condition, view, 5 + (subject + ord(condition[0])) % 4)
        for subject, condition, view in product(subjects, conditions, views)
    ]


def draw(walk, channels):
    """A swaying column whose outline belongs to the subject. Integers only, so the same everywhere."""
    time, rows, columns = np.ogrid[: walk.length, :64, :64]
    subject = int(walk.subject)
    half_width = (
        4 + (subject * subject * (rows // 16 + 1) + subject * (rows // 8)) % 11 + int(walk.view) // 45
    )
    sway = (time + ord(walk.condition[0])) % 3 * (rows // 32)
    masks = (abs(columns - 32 - sway) < half_width).astype(np.uint8) * 255
    frames = np.stack([masks >> channel for channel in range(channels)], 1)
    gei = masks.sum(0) / (255 * max(walk.length, 1))
    if (
        subject > 11 or walk.condition not in "ab" or walk.view not in ("000", "090")
    ):  # not the fixtures' walks
        gei[0, 0] = (
            zlib.crc32(repr(walk).encode()) * 1e-15
        )  # too faint to matter, but no two walks are the same
    return AlignedWalk(walk, frames, masks if channels > 1 else None, gei.astype(np.float32))


def write_store(path, walks, preprocessing):
    """Writes aligned walks as they are, in the format that docs/stores.md specifies."""
    walks = list(walks)
    blocks = {"frames": [each.frames.astype("u1").tobytes() for each in walks]}
    if walks[0].masks is not None:
        blocks["masks"] = [each.masks.astype("u1").tobytes() for each in walks]
    geis = [each.gei.astype("<f4").tobytes() for each in walks]
    contents = {
        "channels": walks[0].frames.shape[1],
        "size": walks[0].gei.shape,
        "masks": "masks" in blocks,
        "preprocessing": preprocessing,
        "geis_crc32": zlib.crc32(b"".join(geis)),
        "walks": [
            asdict(each.walk) | {f"{name}_crc32": zlib.crc32(blocks[name][index]) for name in blocks}
            for index, each in enumerate(walks)
        ],
    }
    index = {"format": "gaitfast-store", "version": 1, "contents_crc32": contents_checksum(contents)}
    path.mkdir(parents=True, exist_ok=True)
    (path / "store.json").write_text(json.dumps(index | {"contents": contents}, indent=1))
    for name, data in (blocks | {"geis": geis}).items():
        (path / f"{name}.bin").write_bytes(b"".join(data))
    return Store(path)


def toy_store(path, walks=None, channels=1, preprocessing=None):
    aligned = (draw(walk, channels) for walk in walks or toy_walks())
    return write_store(path, aligned, preprocessing or {"toy": 1})


def toy_run(method, store, path, settings=None, **options):
    options = {"protocol": PROTOCOL, "device": "cpu", **options}
    return train(method, store.path, path, settings=SETTINGS[method] | (settings or {}), **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}
