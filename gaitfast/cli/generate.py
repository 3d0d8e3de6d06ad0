"""`gaitfast rotate`, `complete` and `swap`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import print_tables, progress_bars, results
from gaitfast.core.tables import Table

GeneratorRun = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `gaitfast train mvgsr`.")]
Images = Annotated[Path, typer.Argument(metavar="SOURCE", help="An image of a face or a GEI, or a store.")]
Out = Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the PNGs.")]
Split = Annotated[
    str | None, typer.Option(metavar="NAME", help="Splits a store. By default the one that trained the run.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def rotate(
    run: GeneratorRun,
    source: Images,
    out: Out,
    view: Annotated[
        str | None,
        typer.Option(help="The originals' view. By default a file's likeliest, or the protocol's."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option("--to", metavar="VIEW", help="Repeatable. By default the protocol's targets, or all."),
    ] = None,
    protocol: Split = None,
    as_json: Json = False,
    device: options.Device = "auto",
) -> None:
    """Turn a face or a GEI, or a store's test images, into other views."""
    from gaitfast import generation

    with progress_bars() as progress:
        result = generation.rotate(
            run, source, out, view=view, targets=targets, protocol=protocol, device=device, progress=progress
        )
    if as_json:
        typer.echo(json.dumps(asdict(result)))
        return
    rows = [(name, e["images"], e["error"], e["mean_image_error"]) for name, e in result.errors.items()]
    _print(f"From {result.view} to", "Mean image's", rows, result.folder)


def complete(
    run: GeneratorRun,
    source: Images,
    out: Out,
    mask: Annotated[Path | None, typer.Option(help="For a file: white where it is to be filled in.")] = None,
    occlusion: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="Hide pixels by R0.5, R0.9 or B20. By default as training did."),
    ] = None,
    view: Annotated[str | None, typer.Option(help="A file's view. By default the likeliest.")] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="A store's test images, not its training images.")
    ] = False,
    protocol: Split = None,
    as_json: Json = False,
    device: options.Device = "auto",
) -> None:
    """Fill in the hidden pixels of a face or a GEI, or of a store's images."""
    from gaitfast import generation

    with progress_bars() as progress:
        result = generation.complete(
            run,
            source,
            out,
            mask=mask,
            occlusion=occlusion,
            view=view,
            held_out=held_out,
            protocol=protocol,
            device=device,
            progress=progress,
        )
    if as_json:
        typer.echo(json.dumps(asdict(result)))
        return
    rows = []
    if result.occlusion and result.error is not None and result.mean_fill_error is not None:
        rows.append((result.occlusion, result.images, result.error, result.mean_fill_error))
    _print("Hidden by", "Mean fill's", rows, result.folder)


def _print(label: str, baseline: str, rows: Sequence[tuple[str, float, float, float]], folder: str) -> None:
    if rows:
        cells = [[name, str(images), f"{error:.4f}", f"{other:.4f}"] for name, images, error, other in rows]
        print_tables([Table("Mean error of a pixel", [label, "Images", "Error", baseline], cells)])
    results.print(f"The pictures are in {folder}", soft_wrap=True)


def swap(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A GaitNet made by `gaitfast train`.")],
    data: options.Data,
    picture: Annotated[Path, typer.Argument(metavar="PICTURE", help="The PNG file to write.")],
    protocol: options.Protocol,
    appearance: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Take appearances from these walks.")
    ] = None,
    pose: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Take poses from these walks.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Draw each walker's appearance in the others' poses."""
    from gaitfast.evaluation.swap import write_swap_grid

    write_swap_grid(run, data, picture, protocol=protocol, appearance=appearance, pose=pose, device=device)
    results.print(f"The grid is in {picture}", soft_wrap=True)
