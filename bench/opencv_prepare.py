"""The peer of `gaitfast prepare`: the field's usual script, frame by frame in OpenCV, a walk to a process.

It crops from the first to the last lit row and so does less than gaitfast, which also finds the body
among specks, antialiases, and syncs the store to the disk.
"""

import multiprocessing
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

SIZE = 64


def align(mask: np.ndarray) -> np.ndarray | None:
    _, top, width, height = cv2.boundingRect(mask)
    if width == 0:
        return None
    scaled = cv2.resize(mask[top : top + height], (round(mask.shape[1] * SIZE / height), SIZE))
    mass = cv2.reduce(scaled, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0].cumsum()
    centre = int(mass.searchsorted(mass[-1] / 2))
    padded = cv2.copyMakeBorder(scaled, 0, 0, SIZE // 2, SIZE // 2, cv2.BORDER_CONSTANT)
    return padded[:, centre : centre + SIZE]


def save_walk(job: tuple[Path, list[Path] | list[bytes]]) -> None:
    destination, images = job
    files = (image.read_bytes() if isinstance(image, Path) else image for image in images)
    aligned = (align(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)) for data in files)
    frames = np.stack([frame for frame in aligned if frame is not None])
    np.savez(destination, frames=frames, gei=frames.mean(0, dtype=np.float32) / 255)


def walks(source: Path) -> Iterator[list[Path] | list[bytes]]:
    """An archive is streamed to the pool, never unpacked; this relies on its members being in order."""
    if source.is_dir():
        yield from (sorted(folder.iterdir()) for folder in sorted(source.glob("*/*/*")))
        return
    with tarfile.open(source) as archive:
        files = (member for member in archive if member.isfile())
        for _, members in groupby(files, lambda member: member.name.rpartition("/")[0]):
            yield [archive.extractfile(member).read() for member in members]


def prepare(source: Path, destination: Path, workers: int) -> None:
    destination.mkdir()
    jobs = ((destination / f"{number}.npz", images) for number, images in enumerate(walks(source)))
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # before the fork: a child would wait for ever to stop threads that it doesn't have
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        for _ in pool.imap_unordered(save_walk, jobs):
            pass
    cv2.setNumThreads(threads)
