"""`gaitfast train`, `pretrain`, `reproduce` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import notes, print_tables, progress_bars, results

NewRun = Annotated[Path, typer.Argument(metavar="RUN", help="The folder for checkpoints and the model.")]
CheckpointEvery = Annotated[int, typer.Option(help="Steps between checkpoints.")]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Write each step's losses into RUN for TensorBoard.")
]


def train(
    context: typer.Context,
    method: Annotated[str, typer.Argument(metavar="METHOD", help="gaitnet or mvgsr.")],
    data: options.Data,
    run: NewRun,
    protocol: options.Protocol,
    recipe: options.Recipe = "default",
    init: Annotated[
        str | None,
        typer.Option(
            metavar="pretrained|none|RUN",
            help="The model to start from. The default recipe takes pretrained where it fits.",
        ),
    ] = None,
    seed: options.Seed = 0,
    steps: options.Steps = None,
    checkpoint_every: CheckpointEvery = 100,
    validate_every: Annotated[
        int | None,
        typer.Option(
            help="Steps between measurements of the validation rank-1; 0 for none.",
            show_default="2 to 20 in all",
        ),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    occlusion: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="For mvgsr: learn from images hidden by R0.5, R0.9 or B20."),
    ] = None,
    assignments: options.Assignments = None,
    config: options.Config = None,
    tensorboard: TensorBoard = False,
) -> None:
    """Train a model. The same command again resumes it, and a larger --steps trains it on."""
    settings = options.chosen_settings(
        context, config, assignments, "seed", "steps", "precision", "occlusion"
    )

    from gaitfast import training

    with progress_bars() as progress:
        trained = training.train(
            method,
            data,
            run,
            protocol=protocol,
            recipe=recipe,
            settings=settings,
            init=init,
            validate_every=validate_every,
            checkpoint_every=checkpoint_every,
            device=device,
            tensorboard=tensorboard,
            progress=progress,
        )
    results.print(f"The model is in {trained.model_file}", soft_wrap=True)


def pretrain(
    context: typer.Context,
    method: Annotated[str, typer.Argument(metavar="METHOD", help="gaitnet.")],
    run: NewRun,
    seed: options.Seed = 0,
    steps: options.Steps = None,
    checkpoint_every: CheckpointEvery = 500,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    assignments: options.Assignments = None,
    config: options.Config = None,
    tensorboard: TensorBoard = False,
) -> None:
    """Train a model on synthetic walkers, as the bundled one was. The same command again resumes."""
    settings = options.chosen_settings(context, config, assignments, "seed", "steps", "precision")

    from gaitfast import training

    with progress_bars() as progress:
        trained = training.pretrain(
            method,
            run,
            settings=settings,
            checkpoint_every=checkpoint_every,
            device=device,
            tensorboard=tensorboard,
            progress=progress,
        )
    results.print(f"The model is in {trained.model_file}", soft_wrap=True)


def reproduce(
    context: typer.Context,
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
    config: options.Config = None,
    video: Annotated[
        Path | None, typer.Option(metavar="PATH", help="For gaitnet-7: the video to time pre-processing on.")
    ] = None,
    masks: Annotated[str, typer.Option(help="How people are found in --video, as for `track`.")] = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Train and evaluate the models of a paper's table, and print it. The same command again resumes."""
    settings = options.chosen_settings(context, config, assignments, "seed", "steps", "precision")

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


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run of GaitNet, or pretrained.")],
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="A file that doesn't exist yet.")],
) -> None:
    """Export GaitNet to ONNX, and check it in onnxruntime."""
    from gaitfast.export import export_onnx

    exported = export_onnx(run, file)
    results.print(
        f"Wrote {exported.path}: clips [batch, frames, {exported.channels}, 64, 64] to features "
        f"[batch, {exported.feature_size}]. onnxruntime's are within {exported.error:.1e} of gaitfast's.",
        soft_wrap=True,
    )
