"""Walks that are videos, or folders of photographs without masks."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from gaitfast import video
from gaitfast.data.layouts import Labels, Layout
from gaitfast.data.readers.base import Plan, Reader, Request
from gaitfast.data.sources import File, Folder, Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging.skips import Skip
from gaitfast.imaging.walks import Outcome
from gaitfast.video.options import EMPTY_ROOM, METHODS, NETWORKS, VIDEO_SUFFIXES, VideoOptions

SUFFIXES = VIDEO_SUFFIXES
FVG = r"session[ _]?(?P<session>\d)/(?P<subject>\d{3})_(?P<video>\d\d)"
FVG_CONDITION = "s{session}-{video}"

LAYOUTS = (
    Layout(
        "001-nm-01-090.avi (CASIA-B)",
        rf"(?P<subject>\d{{3}})-(?P<condition>(nm|bg|cl)-\d\d|{EMPTY_ROOM})-(?P<view>\d{{3}})\.\w+",
    ),
    Layout("session1/001_01.mp4 (FVG)", rf"{FVG}\.\w+", FVG_CONDITION, "000"),
    Layout("001/nm-01/090.mp4", r"(?P<subject>[^/]+)/(?P<condition>(nm|bg|cl)-\d\d)/(?P<view>[^/]+)\.\w+"),
    Layout.generic("subject/condition/view/skip", ".mp4"),
    Layout.generic("subject/condition/view", ".mp4"),
    Layout.generic("subject/condition", ".mp4"),
    replace(_ALONE := Layout.generic("subject", ".mp4"), pattern=f"^{_ALONE.pattern}"),  # at the top only
)


def entries(source: Source) -> list[File]:
    return [file for file in source.files if file.has_suffix(SUFFIXES)]


def plan(walks: Mapping[Labels, File | Folder], request: Request) -> Plan:
    options = request.video or VideoOptions()
    masks = request.masks if options.masks == "auto" else {}
    colour = request.content != "silhouette"
    rooms = {(key[0], key[2]): walks[key] for key in walks if key[1].lower() == EMPTY_ROOM}
    if options.background or not options.models_background:
        rooms = {}
    jobs, skips = {}, []
    for labels in (key for key in walks if key[1].lower() != EMPTY_ROOM):
        if masks and labels not in masks:
            skips.append(Skip("walk", walks[labels].path, "frames without masks"))
        else:
            room = rooms.get((labels[0], labels[2]))
            jobs[labels] = partial(_align, labels, walks[labels], masks.get(labels), room, options, colour)
    if isinstance(options.masks, (str, Path)) and options.masks not in METHODS and len(jobs) > 1:
        raise GaitfastError(f"{options.masks} holds the masks of one walk, and the source has {len(jobs):,}.")
    workers = 1 if options.masks in NETWORKS else None  # a network takes every core, or the GPU
    return Plan("masked-rgb" if colour else "silhouette", jobs, skips, workers, uses_gpu=_uses_gpu(options))


def _uses_gpu(options: VideoOptions) -> bool:
    """A network may, and so may a masker of the user's own."""
    if options.masks not in NETWORKS and isinstance(options.masks, (str, os.PathLike)):
        return False
    return torch.cuda.is_initialized() or (options.device != "cpu" and torch.cuda.is_available())


def _align(
    labels: Labels,
    walk: File | Folder,
    masks: Folder | None,
    room: File | Folder | None,
    options: VideoOptions,
    colour: bool,
) -> Outcome:
    with ExitStack() as stack:
        if masks is not None:
            options = replace(options, masks=stack.enter_context(masks.on_disk()), background=None)
        elif room is not None:
            options = replace(options, background=stack.enter_context(room.on_disk()))
        return video.align_video(
            labels, stack.enter_context(walk.on_disk()), options, where=walk.path, colour=colour
        )


READER = Reader("videos", SUFFIXES, LAYOUTS, entries, plan, takes_masks=True)
