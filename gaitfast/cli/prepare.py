"""`gaitfast prepare`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gaitfast.cli.console import progress_bars, results
from gaitfast.cli.options import Device
from gaitfast.cli.track import Background, FrameRate, Weights

if TYPE_CHECKING:
    from gaitfast.data import Summary
    from gaitfast.video import VideoOptions

_FRAME_RATE = 25.0

Content = Annotated[
    Literal["silhouette", "masked-rgb", "rgb", "gei", "image"] | None,
    typer.Option(help="What the store holds.", show_default="all that SOURCE has"),
]
Levels = Annotated[
    str | None,
    typer.Option(
        help="What the last levels of a walk's path are: subject, condition, view or skip, as in "
        "skip/subject/condition.",
        show_default="recognised",
    ),
]
Include = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN",
        help="Read only the files and folders that match, such as train or '*-sils.pkl'. May be repeated.",
    ),
]
Masks = Annotated[
    str,
    typer.Option(
        metavar="PATH|METHOD",
        help="A folder or archive of masks that are kept apart from SOURCE; or how people are cut out of "
        "videos and photographs: auto (a background model; refuses a camera that moves), background, "
        "maskrcnn or detr-sam.",
    ),
]


def prepare(
    source: Annotated[
        Path, typer.Argument(help="A folder, a zip or tar archive, a video or a CSV manifest.")
    ],
    data: Annotated[Path, typer.Argument(help="The store to write: a new or empty folder.")],
    content: Content = None,
    levels: Levels = None,
    include: Include = None,
    masks: Masks = "auto",
    background: Background = None,
    weights: Weights = None,
    frame_rate: FrameRate = _FRAME_RATE,
    device: Device = "auto",
    workers: Annotated[int | None, typer.Option(min=1, help="Processes.", show_default="one a core")] = None,
) -> None:
    """Align the walks of a data set and write them as a store. The same command resumes."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # the summary counts unreadable images
    import gaitfast.data

    apart, video = _masks_and_video(masks, background, weights, frame_rate, device)
    with progress_bars() as progress:
        summary = gaitfast.data.prepare(
            source,
            data,
            content=content,
            levels=levels,
            include=include or (),
            masks=apart,
            video=video,
            workers=workers,
            progress=progress,
        )
    if os.environ.get("RANK", "0") == "0":
        results.print("\n".join(_describe(summary, data)), soft_wrap=True)


def _masks_and_video(
    masks: str, background: Path | None, weights: Path | None, frame_rate: float, device: str
) -> tuple[str | None, "VideoOptions | None"]:
    """`--masks` names a tree of masks, which `prepare` pairs itself, or something for `gaitfast.video`."""
    if (masks, background, weights, frame_rate) == ("auto", None, None, _FRAME_RATE):
        return None, None
    from gaitfast.video.options import METHODS, VIDEO_SUFFIXES, VideoOptions

    video = VideoOptions(masks, background, weights, frame_rate, device)
    if masks in METHODS or masks.lower().endswith(VIDEO_SUFFIXES):
        return None, video
    return masks, replace(video, masks="auto")


def _describe(summary: "Summary", data: Path) -> list[str]:
    from gaitfast.data.store import CONTENTS

    walks, content = summary.walks, CONTENTS[summary.content]
    if summary.content in ("gei", "image"):
        lines = [f"Wrote {len(walks):,} {content} to {data}"]
    else:
        frames = sum(walk.length for walk in walks)
        lines = [f"Wrote {len(walks):,} walks, {frames:,} frames, to {data}, as {content}"]
    for label in ("subject", "condition", "view"):
        names = list(dict.fromkeys(getattr(walk, label) for walk in walks))
        shown = names if len(names) <= 14 else [*names[:3], "...", names[-1]]
        lines.append(f"  {label}s ({len(names):,}): {', '.join(shown)}")
    lines += ["Read:", *(f"  {line}" for line in summary.used)]
    if summary.skipped:
        lines.append(f"Skipped, and listed in {data / 'skipped.txt'}:")
        lines += [f"  {line}" for line in summary.skipped]
    return lines
