"""`gaitfast evaluate`, `compare` and `embed`."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gaitfast.cli import options
from gaitfast.cli.console import notes, print_tables, progress_bars, results

if TYPE_CHECKING:
    from gaitfast.evaluation import Comparison, Evaluation
    from gaitfast.evaluation.describing import Views

Metric = Annotated[
    Literal["cosine", "euclidean"] | None,
    typer.Option(help="The distance between embeddings, averaged over their parts.", show_default="cosine"),
]
ViewPairs = Annotated[
    list[str] | None,
    typer.Option(
        "--view",
        metavar="STORE=MODEL",
        help="For MvGSR: takes a view of the store for one of the model's. Repeatable. `auto` takes each "
        "walk's likeliest.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Report = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="The HTML report; by default in the run's folder or the current one."),
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no report.")]
Csv = Annotated[Path | None, typer.Option(metavar="PATH", help="Also write the figures as CSV.")]


def evaluate(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN",
            help="A folder made by `gaitfast train`; gei or gei-lda; or an .npz file of embeddings.",
        ),
    ],
    protocol: options.Protocol,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A store. A file of embeddings needs none.")
    ] = None,
    metric: Metric = None,
    views: ViewPairs = None,
    as_json: Json = False,
    report: Report = None,
    no_report: NoReport = False,
    csv: Csv = None,
    submission: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="GREW's submission file.", show_default="RUN-submission.csv"),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Measure a model, a baseline or embeddings on a protocol's test subjects, and write a report."""
    from gaitfast import evaluation

    work = partial(
        evaluation.evaluate,
        run,
        data,
        protocol=protocol,
        metric=metric,
        views=_views(views),
        precision=precision,
    )
    _run_and_publish(work, device, as_json, report, no_report, csv, submission)


def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN RUN... [DATA]",
            help="Runs, baselines and .npz files of embeddings, and then their store. Files alone need none.",
        ),
    ],
    protocol: options.Protocol,
    metric: Metric = None,
    views: ViewPairs = None,
    as_json: Json = False,
    report: Report = None,
    no_report: NoReport = False,
    csv: Csv = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Put models side by side on the same probes, with intervals for their differences from the first."""
    from gaitfast import evaluation
    from gaitfast.evaluation.describing import is_file_of_embeddings

    runs, data = (paths, None) if is_file_of_embeddings(paths[-1]) else (paths[:-1], paths[-1])
    if len(runs) < 2:
        raise typer.BadParameter("give at least two models, and then their store", param_hint="RUN")
    work = partial(
        evaluation.compare,
        runs,
        data,
        protocol=protocol,
        metric=metric,
        views=_views(views),
        precision=precision,
    )
    _run_and_publish(work, device, as_json, report, no_report, csv)


def embed(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A folder made by `gaitfast train`, or a baseline.")
    ],
    data: options.Data,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .npz file to write.")],
    protocol: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Embed only its test subjects.", show_default="everyone"),
    ] = None,
    views: ViewPairs = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Write each walk's embedding and labels into a file, under OpenGait's names."""
    from gaitfast import evaluation

    with progress_bars() as progress:
        count, *shape = evaluation.embed(
            run,
            data,
            file,
            protocol=protocol,
            views=_views(views),
            device=device,
            precision=precision,
            progress=progress,
        ).embeddings.shape
    results.print(f"Wrote {count:,} embeddings of the shape {shape} to {file}", soft_wrap=True)


def _views(pairs: list[str] | None) -> "Views":
    if pairs == ["auto"]:
        return "auto"
    if wrong := [pair for pair in pairs or [] if "=" not in pair]:
        raise typer.BadParameter(f"'{wrong[0]}' is not STORE=MODEL, or auto alone", param_hint="--view")
    return dict(pair.split("=", 1) for pair in pairs or [])


def _run_and_publish(
    work: Callable[..., Any],
    device: str,
    as_json: bool,
    report: Path | None,
    no_report: bool,
    csv: Path | None,
    submission: Path | None = None,
) -> None:
    if report and no_report:
        raise typer.BadParameter("can't go with --no-report", param_hint="--report")

    from gaitfast import evaluation
    from gaitfast.core import distributed
    from gaitfast.core.devices import choose_device
    from gaitfast.core.files import file_name
    from gaitfast.evaluation.report import check_csv, check_report, check_submission

    def check() -> None:
        for path, refuse_other in ((report, check_report), (csv, check_csv), (submission, check_submission)):
            if path:
                refuse_other(path)

    def publish() -> None:
        is_one = isinstance(result, evaluation.Evaluation)
        if as_json:
            typer.echo(json.dumps(result.as_json()))
        else:
            (print_evaluation if is_one else print_comparison)(result)
        if csv:
            evaluation.write_csv(result, csv)
        if not no_report:
            notes.print(f"The report is in {evaluation.write_report(result, report)}", soft_wrap=True)
        if is_one and (submission or result.submission):
            path = submission or file_name(result.run, "submission.csv")
            evaluation.write_submission(result, path)
            notes.print(f"The submission is in {path}", soft_wrap=True)

    with distributed.joined(choose_device(device)):
        distributed.on_first(check)
        with progress_bars() as progress:
            result = work(device=device, progress=progress)
        distributed.on_first(publish)


def print_comparison(comparison: "Comparison") -> None:
    """With rank-1 last, where the eye lands."""
    from gaitfast.evaluation.tables import comparison_tables

    print_tables(comparison_tables(comparison, ["mAP", "rank-1"]), comparison.notes)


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
