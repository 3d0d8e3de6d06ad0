"""`gaitfast enroll`, `identify`, `calibrate` and `gallery`."""

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gaitfast import gallery as galleries
from gaitfast.cli.console import notes, print_tables, progress_bars, results
from gaitfast.cli.options import Data, Device
from gaitfast.cli.track import Background, FrameRate, Masks, Weights
from gaitfast.core.tables import Table
from gaitfast.gallery import FALSE_ACCEPT_RATE, MATCHES
from gaitfast.video.options import FRAME_RATE, VideoOptions

Run = Annotated[
    Path, typer.Argument(metavar="RUN", help="`pretrained`, or a folder made by `gaitfast train`.")
]
Gallery = Annotated[Path, typer.Argument(metavar="GALLERY", help="The file of enrolled people.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The person's name.")]
_PROBLEM_WIDTH = 32

app = typer.Typer()
upkeep = typer.Typer(no_args_is_help=True, help="List or remove the people in a gallery.")
app.add_typer(upkeep, name="gallery")


@app.command()
def enroll(
    run: Run,
    gallery: Gallery,
    name: Name,
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Videos, or folders of one walk's silhouettes.")
    ],
    track: Annotated[
        list[int] | None,
        typer.Option(help="Which person in the video, as `gaitfast track` numbers them. May be repeated."),
    ] = None,
    masks: Masks = "auto",
    background: Background = None,
    weights: Weights = None,
    frame_rate: FrameRate = FRAME_RATE,
    device: Device = "auto",
) -> None:
    """Add someone's walks to a gallery, which is made if need be. Gait is biometric data: ask them first."""
    options = VideoOptions(masks, background, weights, frame_rate, device)
    with progress_bars() as progress:
        done = galleries.enroll(
            run, gallery, name, sources, tracks=track or (), options=options, progress=progress
        )
    known = f" {_count(done.known, 'walk')} had been enrolled already." if done.known else ""
    results.print(
        f"Enrolled {_count(done.added, 'walk')} of {done.name} in {gallery}.{known}", soft_wrap=True
    )


@app.command()
def identify(
    run: Run,
    gallery: Gallery,
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A video, or a folder of one walk's silhouettes.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a list, an object for each track.")] = False,
    false_accept_rate: Annotated[
        float | None,
        typer.Option(
            "--false-accept-rate",
            "--far",
            help=f"The share of strangers' walks that may get a name.  [default: {FALSE_ACCEPT_RATE}]",
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score that a match must pass, in place of a calibrated one.")
    ] = None,
    matches: Annotated[int, typer.Option(help="How many of the nearest people to list.")] = MATCHES,
    annotate: Annotated[
        Path | None, typer.Option(help="Write a copy of the video with a box and a name on each person.")
    ] = None,
    masks: Masks = "auto",
    background: Background = None,
    weights: Weights = None,
    frame_rate: FrameRate = FRAME_RATE,
    device: Device = "auto",
) -> None:
    """Name each person in a video, or answer "unknown". A match is not proof of identity."""
    with progress_bars() as progress:
        options = VideoOptions(masks, background, weights, frame_rate, device)
        identifier = galleries.Identifier(
            run,
            gallery,
            false_accept_rate=false_accept_rate,
            threshold=threshold,
            matches=matches,
            device=device,
        )
        answers = identifier.identify(source, options, annotate=annotate, progress=progress)
    if as_json:
        typer.echo(json.dumps([asdict(answer) for answer in answers], indent=2))
    else:
        header = ["Track", "Answer", "Best matches", "From (s)", "To (s)", "Frames"]
        print_tables([Table(f"People in {source}", header, list(map(_as_row, answers)), labels=3)])
    notes.print(_terms(identifier), soft_wrap=True)


@app.command()
def calibrate(
    run: Run,
    data: Data,
    namesakes: Annotated[
        bool, typer.Option("--namesakes", help="Subjects named like the run's training subjects are others.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the run's calibration.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Leave the run as it is, and write a calibrated copy into this new folder."),
    ] = None,
    device: Device = "auto",
) -> None:
    """Set the threshold for "unknown" for footage like DATA, on its subjects who didn't train the model."""
    from gaitfast.evaluation import calibration

    with progress_bars() as progress:
        done = calibration.calibrate(
            run, data, namesakes=namesakes, replace=replace, out=out, device=device, progress=progress
        )
    results.print(
        f"Calibrated {out or run} on {done.people:,} people. Its threshold is for footage like {data}.",
        soft_wrap=True,
    )


@upkeep.command("list")
def list_people(
    gallery: Gallery,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list, an object for each person.")] = False,
) -> None:
    """List the enrolled people."""
    people = galleries.list_people(gallery)
    if as_json:
        typer.echo(json.dumps([asdict(person) for person in people], indent=2))
    else:
        rows = [[person.name, str(person.walks), str(person.frames)] for person in people]
        print_tables([Table(f"People in {gallery}", ["Name", "Walks", "Frames"], rows)])


@upkeep.command()
def remove(gallery: Gallery, name: Name) -> None:
    """Erase someone's name and gait features from the file."""
    walks = galleries.remove_person(gallery, name)
    results.print(f"Erased {name.strip()} and their {_count(walks, 'walk')} from {gallery}.", soft_wrap=True)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _terms(identifier: "galleries.Identifier") -> str:
    if identifier.threshold is None:
        return "Nobody is enrolled in the gallery."
    rate = identifier.false_accept_rate
    origin = "as given" if rate is None else f"set for a false-accept rate of {100 * rate:g}%"
    scope = " in footage like that which calibrated the run" * identifier.is_for_own_footage
    return f"The threshold is {identifier.threshold:.3f}, {origin}{scope}. A match is not proof of identity."


def _as_row(answer: "galleries.Answer") -> list[str]:
    matches = "\n".join(f"{match.score:.3f} {match.name}" for match in answer.matches)
    details = textwrap.fill(answer.problem, _PROBLEM_WIDTH) if answer.problem else matches
    times = f"{answer.start:.1f}", f"{answer.end:.1f}"
    return [str(answer.track), answer.verdict, details, *times, str(answer.frames)]
