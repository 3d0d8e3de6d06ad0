"""`gaitfast track`, and the options that all commands on videos share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from gaitfast import video
from gaitfast.cli.console import print_tables, progress_bars
from gaitfast.cli.options import Device
from gaitfast.core.tables import Table
from gaitfast.video.options import FRAME_RATE, VideoOptions

Masks = Annotated[
    str,
    typer.Option(
        metavar="METHOD|PATH",
        help="How people are cut out of video: auto or background (the bundled segmenter), "
        " maskrcnn, detr-sam, or a folder or video of your own masks.",
    ),
]
Background = Annotated[
    Path | None, typer.Option(help="A clip or a picture of the empty scene, for the background model.")
]
Weights = Annotated[
    Path | None, typer.Option(help="For maskrcnn or detr-sam: read these weights, and download none.")
]
FrameRate = Annotated[float, typer.Option(help="Frames a second of a folder of frames.")]

app = typer.Typer()


@app.command()
def track(
    source: Annotated[Path, typer.Argument(metavar="VIDEO", help="A video file, or a folder of frames.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list with an object for each track.")
    ] = False,
    annotate: Annotated[
        Path | None, typer.Option(help="Write a copy of the video with each track's box and number.")
    ] = None,
    sheets: Annotated[
        Path | None, typer.Option(help="Write a picture of each track's crops into this new folder.")
    ] = None,
    masks: Masks = "auto",
    background: Background = None,
    weights: Weights = None,
    frame_rate: FrameRate = FRAME_RATE,
    device: Device = "auto",
) -> None:
    """List the people in a video, with the numbers that `enroll --track` takes."""
    options = VideoOptions(masks, background, weights, frame_rate, device)
    with progress_bars() as progress:
        tracks = video.list_tracks(source, options, annotate=annotate, sheets=sheets, progress=progress)
    if as_json:
        typer.echo(json.dumps([_as_object(summary) for summary in tracks], indent=2))
    else:
        header = ["Track", "From (s)", "To (s)", "Starts at", "Usable", "Frames left out"]
        print_tables(
            [Table(f"Tracks in {source}", header, [_as_row(summary) for summary in tracks], labels=0)]
        )


def _as_object(summary: "video.TrackSummary") -> dict[str, Any]:
    return {
        "track": summary.track,
        "start": round(summary.start, 3),
        "end": round(summary.end, 3),
        "frames": summary.frames,
        "usable_frames": summary.usable,
        "left_out": dict(summary.faults.most_common()),
        "first_box": [round(edge) for edge in summary.first_box or ()],
    }


def _as_row(summary: "video.TrackSummary") -> list[str]:
    x1, y1, x2, y2 = summary.first_box or (0, 0, 0, 0)
    return [
        str(summary.track),
        f"{summary.start:.1f}",
        f"{summary.end:.1f}",
        f"{(x1 + x2) / 2:.0f}, {(y1 + y2) / 2:.0f}",
        f"{summary.usable} of {summary.frames}",
        "\n".join(f"{fault}: {count}" for fault, count in summary.faults.most_common()),
    ]
