"""Walks that are folders of images: silhouettes, frames with masks, cutouts or photographs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np

from gaitfast.core.names import natural_key, pair_frames, printable
from gaitfast.data.build import Job
from gaitfast.data.entries import Folder, Read
from gaitfast.data.layouts import Labels, Layout, holds_masks
from gaitfast.data.readers import videos
from gaitfast.data.readers.base import Plan, Reader, Request, sample
from gaitfast.data.sources import Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.align import Shot, align_walk
from gaitfast.imaging.images import IMAGE_SUFFIXES, decode_frame, decode_mask
from gaitfast.imaging.kinds import Kind, decode_cutout_mask, kind_of
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import Outcome

LAYOUTS = (
    Layout(
        "subject/condition/view", r"(?P<subject>[^/]+)/(?P<condition>[^/]+)/(?P<view>[^/]+)", generic=True
    ),
    Layout("fyc/00_1 (CASIA-A)", r"(?P<subject>[^/]+)/(?P<view>00|45|90)_(?P<condition>\d)"),
    Layout("001/fn00 (CASIA-C)", r"(?P<subject>[^/]+)/(?P<condition>f[nsqb]\d\d)", view="090"),
    Layout(
        "Silhouette_000-00/00001 (OU-MVLP)",
        r"Silhouette_(?P<view>\d{3})-(?P<condition>\d\d)/(?P<subject>\d+)",
    ),
    Layout("session1/001_01 (FVG)", videos.FVG, videos.FVG_CONDITION, "000"),
)


def entries(source: Source) -> list[Folder]:
    return [folder for folder in source.folders.values() if not holds_masks(folder)]


def plan(walks: Mapping[Labels, Folder], request: Request) -> Plan:
    for folder in (*walks.values(), *request.masks.values()):
        if folder.count > limits.MAX_WALK_FRAMES:
            raise GaitfastError(
                f"{printable(folder.path)} is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk."
            )
    if request.video is not None and (request.video.masks != "auto" or request.video.background):
        return videos.plan(walks, request)
    return _plan_with_masks(walks, request) if request.masks else _plan_alone(walks, request)


def usual_kind(folders: list[Folder]) -> Kind:
    kinds = list(sample(_middle_kind, folders, 5))
    return max(Kind, key=kinds.count)


def _middle_kind(folder: Folder) -> Kind:
    with folder.open() as files:
        names = sorted(files)
        for kind in sample(lambda name: kind_of(files[name]()), names[len(names) // 2 :] + names, 6):
            return kind
    raise UnusableFrame


def _plan_alone(walks: Mapping[Labels, Folder], request: Request) -> Plan:
    kind = usual_kind(list(walks.values()))
    if kind is Kind.PHOTOGRAPH:
        return videos.plan(walks, request)
    if kind is Kind.MASK:
        return _plan_silhouettes(walks, [])
    colour = request.content != "silhouette"
    jobs = {
        key: partial(_read_and_align, key, walk, walk if colour else None, kind)
        for key, walk in walks.items()
    }
    return Plan("masked-rgb" if colour else "silhouette", jobs)


def _plan_with_masks(walks: Mapping[Labels, Folder], request: Request) -> Plan:
    unmasked = [
        Skip("walk", walks[key].path, "frames without masks") for key in walks if key not in request.masks
    ]
    if request.content == "silhouette":
        return _plan_silhouettes(request.masks, unmasked)
    jobs: dict[Labels, Job] = {}
    for labels, masks in request.masks.items():
        if labels in walks:
            jobs[labels] = partial(_read_and_align, labels, masks, walks[labels])
        else:
            unmasked.append(Skip("walk", masks.path, "masks without frames"))
    return Plan("masked-rgb", jobs, unmasked)


def _plan_silhouettes(walks: Mapping[Labels, Folder], skips: list[Skip]) -> Plan:
    return Plan("silhouette", {key: partial(_read_and_align, key, walks[key], None) for key in walks}, skips)


def _read_and_align(labels: Labels, masks: Folder, frames: Folder | None, kind: Kind = Kind.MASK) -> Outcome:
    decode = decode_cutout_mask if kind is Kind.CUTOUT else decode_mask
    unpaired: list[Skip] = []
    with ExitStack() as stack:
        mask_files = stack.enter_context(masks.open())
        frame_files = {} if frames is None else stack.enter_context(frames.open())

        def shots() -> Iterator[Shot]:
            partners = {} if frames is None else pair_frames(list(mask_files), list(frame_files))
            for name in sorted(mask_files, key=lambda name: (natural_key(name), name)):
                mask = partial(_decoded, decode, mask_files[name])
                if frames is None:
                    yield Shot(f"{masks.path}/{name}", mask, None)
                elif name in partners:
                    frame = partial(_decoded, decode_frame, frame_files.pop(partners[name]))
                    yield Shot(f"{masks.path}/{name} with {partners[name]}", mask, frame)
                else:
                    unpaired.append(Skip("frame", f"{masks.path}/{name}", "a mask without a frame"))

        aligned, skips = align_walk(labels, masks.path, shots())
    if frames is not None:
        unpaired += [
            Skip("frame", f"{frames.path}/{n}", "a frame without a mask") for n in sorted(frame_files)
        ]
    return aligned, unpaired + skips


def _decoded(decode: Callable[[bytes], np.ndarray], read: Read) -> np.ndarray:
    return decode(read())


READER = Reader("folders of images", IMAGE_SUFFIXES, LAYOUTS, entries, plan, takes_masks=True)
