"""`gaitfast demo`, `train`, `evaluate`, `reproduce` and `export`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import notes, print_tables, progress_bars, results

if TYPE_CHECKING:
    from gaitfast.evaluation import Evaluation


def train(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="gaitnet or mvgsr.")],
    data: options.Data,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder for checkpoints and the model.")],
    protocol: options.Protocol,
    recipe: options.Recipe = "default",
    seed: options.Seed = 0,
    steps: options.Steps = None,
    checkpoint_every: Annotated[int, typer.Option(help="Steps between checkpoints.")] = 100,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    occlusion: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="For mvgsr: learn from images hidden by R0.5, R0.9 or B20."),
    ] = None,
    assignments: options.Assignments = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write each step's losses into RUN for TensorBoard.")
    ] = False,
) -> None:
    """Train a model. The same command again resumes from the last checkpoint."""
    settings = options.chosen_settings(
        assignments, seed=seed, steps=steps, precision=precision, occlusion=occlusion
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
            checkpoint_every=checkpoint_every,
            device=device,
            tensorboard=tensorboard,
            progress=progress,
        )
    results.print(f"The model is in {trained.model_file}", soft_wrap=True)


def evaluate(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A folder made by `gaitfast train`; or gei or gei-lda.")
    ],
    data: options.Data,
    protocol: options.Protocol,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The HTML report; by default in the run's folder.")
    ] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no report.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="PATH", help="Also write the figures as CSV.")] = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Measure a model or a baseline on a protocol's test subjects, and write a report."""
    if report and no_report:
        raise typer.BadParameter("can't go with --no-report", param_hint="--report")

    from gaitfast import evaluation
    from gaitfast.core import distributed
    from gaitfast.core.devices import choose_device
    from gaitfast.evaluation.report import check_csv, check_report

    def check() -> None:
        if report:
            check_report(report)
        if csv:
            check_csv(csv)

    def publish() -> None:
        if as_json:
            typer.echo(json.dumps(result.as_json()))
        else:
            print_evaluation(result)
        if csv:
            evaluation.write_csv(result, csv)
        if not no_report:
            notes.print(f"The report is in {evaluation.write_report(result, report)}", soft_wrap=True)

    with distributed.joined(choose_device(device)) as own_device:
        distributed.on_first(check)
        with progress_bars() as progress:
            result = evaluation.evaluate(
                run, data, protocol=protocol, device=own_device, precision=precision, progress=progress
            )
        distributed.on_first(publish)


def demo(
    seed: options.Seed = 0, device: options.Device = "auto", precision: options.Precision = "float32"
) -> None:
    """Run both methods from frames to results, on synthetic walkers. Needs no data and leaves no files."""
    from gaitfast.demo import run_demo

    with progress_bars() as progress:
        evaluations = run_demo(seed=seed, device=device, precision=precision, progress=progress)
    print_evaluations("Synthetic walkers who were not seen in training", evaluations)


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


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run of GaitNet.")],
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


def print_evaluations(title: str, evaluations: Sequence["Evaluation"]) -> None:
    """Rank-1 alone."""
    from gaitfast.evaluation.tables import summary_table

    print_tables([summary_table(title, evaluations)], [note for each in evaluations for note in each.notes])


def print_evaluation(evaluation: "Evaluation") -> None:
    """Every figure, with the summary last, where the eye lands."""
    from gaitfast.evaluation import tables

    shown = [tables.metrics_table(name, figure) for name, figure in evaluation.probe_sets.items()]
    shown += tables.view_matrices(evaluation) + tables.face_tables(evaluation)
    if evaluation.probe_sets:
        shown.append(tables.summary_table(f"Protocol {evaluation.protocol}", [evaluation]))
    print_tables(shown, evaluation.notes)
