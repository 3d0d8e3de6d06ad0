"""`gaitfast evaluate`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import notes, print_tables, progress_bars

if TYPE_CHECKING:
    from gaitfast.evaluation import Evaluation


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
