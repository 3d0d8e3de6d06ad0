"""Data sets with one image for each walk: ready-made GEIs, and faces."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gaitfast.data.build import Job
from gaitfast.data.entries import File, Folder
from gaitfast.data.layouts import Labels, Layout
from gaitfast.data.readers.base import Plan, Reader, Request, sample
from gaitfast.data.sources import Source
from gaitfast.imaging.images import IMAGE_SUFFIXES, decode_frame
from gaitfast.imaging.pictures import decode_gei, decode_image, mean_picture
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

GEI_LAYOUTS = (
    Layout(
        "001-nm-01-090.png (CASIA-B)",
        r"(?P<subject>\d{3})-(?P<condition>(nm|bg|cl)-\d\d)-(?P<view>\d{3})\.\w+",
    ),
)
FACE_LAYOUTS = (
    Layout(
        "an2i_left_angry_open.pgm (CMU faces)",
        r"(?P<subject>[^/_]+)_(?P<view>straight|left|right|up)_(?P<mood>[a-z]+)_(?P<eyes>open|sunglasses)"
        r"(_[24])?\.\w+",
        condition="{mood}-{eyes}",
    ),
    Layout(
        "001_01_01_051_07.png (Multi-PIE)",
        r"(?P<subject>\d{3})_(?P<session>\d\d)_(?P<take>\d\d)_(?P<view>\d{3})_(?P<light>\d\d)(_[^/]*)?\.\w+",
        condition="{session}-{take}-{light}",
    ),
)
_CMU_SHRUNK = re.compile(r"(?P<stem>.*_(open|sunglasses))(_(?P<factor>[24]))?\.\w+", re.IGNORECASE)
_COLOUR_SAMPLES = 16


def _images(layouts: Sequence[Layout], source: Source) -> Iterator[File | Folder]:
    """Only folders whose first names fit are listed image by image: others may hold millions of frames."""
    yield from (file for file in source.files if file.has_suffix(IMAGE_SUFFIXES))
    for folder in source.folders.values():
        fits = any(layout.labels(name) for layout in layouts for name in folder.examples)
        yield from folder.files() if fits else [folder]


def _largest_faces(source: Source) -> list[File | Folder]:
    """The CMU faces come at full size, and shrunk by the factor that ends the name."""
    largest: dict[str, tuple[int, File | Folder]] = {}
    for image in _images(FACE_LAYOUTS, source):
        shrunk = _CMU_SHRUNK.fullmatch(image.path)
        stem, factor = (shrunk["stem"], int(shrunk["factor"] or 1)) if shrunk else (image.path, 1)
        if stem not in largest or factor < largest[stem][0]:
            largest[stem] = factor, image
    return [image for _, image in largest.values()]


def _plan_geis(walks: Mapping[Labels, File], request: Request) -> Plan:
    return Plan("gei", {labels: partial(_read_gei, labels, file) for labels, file in walks.items()})


def _plan_faces(walks: Mapping[Labels, File], request: Request) -> Plan:
    channels = 3 if any(sample(_has_colour, list(walks.values()), _COLOUR_SAMPLES)) else 1
    jobs: dict[Labels, Job] = {key: partial(_read_face, key, file, channels) for key, file in walks.items()}
    return Plan("image", jobs)


def _has_colour(file: File) -> bool:
    image = decode_frame(file.read())
    return bool((image != image[..., :1]).any())


def _read_gei(labels: Labels, file: File) -> Outcome:
    try:
        gei = decode_gei(file.read())
    except UnusableFrame as cause:
        return None, [Skip("file", file.path, str(cause))]
    return AlignedWalk(Walk(*labels, 0), np.empty((0, 1, *gei.shape), np.uint8), None, gei), []


def _read_face(labels: Labels, file: File, channels: int) -> Outcome:
    try:
        frames = decode_image(file.read(), channels)[None]
    except UnusableFrame as cause:
        return None, [Skip("file", file.path, str(cause))]
    return AlignedWalk(Walk(*labels, 1), frames, None, mean_picture(frames)), []


GEIS = Reader("GEIs", IMAGE_SUFFIXES, GEI_LAYOUTS, partial(_images, GEI_LAYOUTS), _plan_geis)
FACES = Reader("faces", IMAGE_SUFFIXES, FACE_LAYOUTS, _largest_faces, _plan_faces)
