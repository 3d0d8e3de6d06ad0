"""Walks that are folders of images (silhouettes, colour with or without masks) or single GEIs and faces."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gaitfast.core.names import natural_key, pair_frames, printable
from gaitfast.data import benchmarks
from gaitfast.data.layouts import Labels, Layout, holds_masks
from gaitfast.data.readers import videos
from gaitfast.data.readers.base import Job, Plan, Reader, Request, sample
from gaitfast.data.sources import File, Folder, Read, Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.align import Shot, align_walk
from gaitfast.imaging.images import IMAGE_SUFFIXES, decode_frame, decode_mask
from gaitfast.imaging.kinds import Kind, decode_cutout_mask, kind_of
from gaitfast.imaging.pictures import decode_gei, decode_image, mean_picture
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

_CASIA_B = r"(?P<subject>\d{3})-(?P<condition>(nm|bg|cl)-\d\d)-(?P<view>\d{3})"
FOLDER_LAYOUTS = (
    Layout.generic("subject/condition/view"),
    Layout("fyc/00_1 (CASIA-A)", r"(?P<subject>[^/]+)/(?P<view>00|45|90)_(?P<condition>\d)"),
    Layout("001/fn00 (CASIA-C)", r"(?P<subject>[^/]+)/(?P<condition>f[nsqb]\d\d)", view="090"),
    Layout(
        "Silhouette_000-00/00001 (OU-MVLP)",
        r"Silhouette_(?P<view>\d{3})-(?P<condition>\d\d)/(?P<subject>\d+)",
    ),
    Layout("session1/001_01 (FVG)", videos.FVG, videos.FVG_CONDITION, "000"),
    Layout(
        "SEG-S1/001_01 (FVG's crops)",
        r"SEG-S(?P<session>\d)/(?P<subject>\d{3})[-_/](?P<video>\d\d)",
        videos.FVG_CONDITION,
        "000",
    ),
    Layout("001-nm-01-090 (CASIA-B's crops)", _CASIA_B),
    *benchmarks.LAYOUTS,
)
GEI_LAYOUTS = (Layout("001-nm-01-090.png (CASIA-B)", rf"{_CASIA_B}\.\w+"),)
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
_GEI_NAME = re.compile(r"gei\.\w+$", re.IGNORECASE)  # GREW keeps one in each walk's folder
_COLOUR_SAMPLES = 16


def walk_folders(source: Source) -> list[Folder]:
    return [folder for folder in source.folders.values() if not holds_masks(folder)]


def _plan_folders(walks: Mapping[Labels, Folder], request: Request) -> Plan:
    for folder in (*walks.values(), *request.masks.values()):
        if folder.count > limits.MAX_WALK_FRAMES:
            raise GaitfastError(
                f"{printable(folder.path)} is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk."
            )
    if request.video is not None and (request.video.masks != "auto" or request.video.background):
        return videos.plan(walks, request)
    kind = Kind.MASK if request.masks else usual_kind(list(walks.values()))
    if kind is Kind.PHOTOGRAPH:
        return videos.plan(walks, request)
    masks = request.masks or walks  # silhouettes and cutouts are their own
    colour = request.content != "silhouette" and (bool(request.masks) or kind is Kind.CUTOUT)
    skips = [Skip("walk", walks[key].path, "frames without masks") for key in walks if key not in masks]
    jobs: dict[Labels, Job] = {}
    for labels, folder in masks.items():
        if colour and labels not in walks:
            skips.append(Skip("walk", folder.path, "masks without frames"))
        else:
            jobs[labels] = partial(_read_and_align, labels, folder, walks[labels] if colour else None, kind)
    return Plan("masked-rgb" if colour else "silhouette", jobs, skips)


def usual_kind(folders: list[Folder]) -> Kind:
    kinds = list(sample(_middle_kind, folders, 5))
    return max(Kind, key=kinds.count)


def _middle_kind(folder: Folder) -> Kind:
    with folder.open() as files:
        names = sorted(files)
        for kind in sample(lambda name: kind_of(files[name]()), names[len(names) // 2 :] + names, 6):
            return kind
    raise UnusableFrame


def _read_and_align(labels: Labels, masks: Folder, frames: Folder | None, kind: Kind) -> Outcome:
    decode = decode_cutout_mask if kind is Kind.CUTOUT else decode_mask
    shots, unpaired = [], []
    with masks.open() as mask_files, (frames or Folder("")).open() as frame_files:
        partners = pair_frames(list(mask_files), list(frame_files)) if frames else {}
        for name in sorted(mask_files, key=lambda name: (natural_key(name), name)):
            where, mask = f"{masks.path}/{name}", partial(_decoded, decode, mask_files[name])
            if _GEI_NAME.search(name):
                unpaired.append(Skip("file", where, "a GEI among the frames"))
            elif frames is None:
                shots.append(Shot(where, mask, None))
            elif name in partners:
                frame = partial(_decoded, decode_frame, frame_files.pop(partners[name]))
                shots.append(Shot(f"{where} with {partners[name]}", mask, frame))
            else:
                unpaired.append(Skip("frame", where, "a mask without a frame"))
        aligned, skips = align_walk(labels, masks.path, shots)
    if frames is not None:
        unpaired += [
            Skip("frame", f"{frames.path}/{n}", "a frame without a mask") for n in sorted(frame_files)
        ]
    return aligned, unpaired + skips


def _decoded(decode: Callable[[bytes], np.ndarray], read: Read) -> np.ndarray:
    return decode(read())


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
    return Plan("gei", {key: partial(_read_picture, key, walks[key], None) for key in walks})


def _plan_faces(walks: Mapping[Labels, File], request: Request) -> Plan:
    channels = 3 if any(sample(_has_colour, list(walks.values()), _COLOUR_SAMPLES)) else 1
    return Plan("image", {key: partial(_read_picture, key, walks[key], channels) for key in walks})


def _has_colour(file: File) -> bool:
    image = decode_frame(file.read())
    return bool((image != image[..., :1]).any())


def _read_picture(labels: Labels, file: File, channels: int | None) -> Outcome:
    """A face with that many channels, or else a GEI."""
    try:
        if channels:
            frames = decode_image(file.read(), channels)[None]
            gei = mean_picture(frames)
        else:
            gei = decode_gei(file.read())
            frames = np.empty((0, 1, *gei.shape), np.uint8)
    except UnusableFrame as cause:
        return None, [Skip("file", file.path, str(cause))]
    return AlignedWalk(Walk(*labels, len(frames)), frames, None, gei), []


FOLDERS = Reader(
    "folders of images", IMAGE_SUFFIXES, FOLDER_LAYOUTS, walk_folders, _plan_folders, takes_masks=True
)
GEIS = Reader("GEIs", IMAGE_SUFFIXES, GEI_LAYOUTS, partial(_images, GEI_LAYOUTS), _plan_geis)
FACES = Reader("faces", IMAGE_SUFFIXES, FACE_LAYOUTS, _largest_faces, _plan_faces, unit="image")
