"""`gaitfast reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import notes, print_tables, progress_bars

app = typer.Typer()


@app.command()
def reproduce(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE",
            help="gaitnet-2 to gaitnet-7, gaitnet-usf, mvgsr-1, mvgsr-rotation or mvgsr-completion.",
        ),
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A store, or what `gaitfast prepare` reads.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for runs, reports and the table.")],
    recipe: options.Recipe = "default",
    seed: options.Seed = 0,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    video: Annotated[
        Path | None, typer.Option(metavar="PATH", help="For gaitnet-7: the video to time pre-processing on.")
    ] = None,
    masks: Annotated[str, typer.Option(help="How people are found in --video, as for `track`.")] = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Train and evaluate the models of a paper's table, and print it. The same command again resumes."""
    settings = options.chosen_settings(assignments, seed=seed, steps=steps, precision=precision)

    from gaitfast import papers

    with progress_bars() as progress:
        result = papers.reproduce(
            table,
            data,
            out,
            recipe=recipe,
            settings=settings,
            video=video,
            masks=masks,
            device=device,
            progress=progress,
        )
    print_tables(result.tables, result.notes)
    notes.print(f"The figures are in {result.csv_file}, and each run holds its report.", soft_wrap=True)
