"""The HTML report: one file, with its pictures inside and no script."""

import tempfile
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from gaitfast.core.files import PathLike, check_replaceable, file_name, write_result
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import published, tables
from gaitfast.evaluation.comparing import Comparison
from gaitfast.evaluation.report import plots
from gaitfast.evaluation.report.csv_files import evaluation_csv
from gaitfast.evaluation.results import Evaluation, EvaluationInputs
from gaitfast.generation.illustrations import illustrate
from gaitfast.models.views import ViewGenerator
from gaitfast.runs import Run, load_recogniser

OPENING = b"<!DOCTYPE html>\n<!-- gaitfast report -->"
SWAP_CAPTION = (
    "The appearance of the frame on the left in the pose of the frame on top; grey is a zero vector"
)


def check_report(path: PathLike) -> None:
    """Refuses a path that `write_report` would refuse, so that a long evaluation needn't run first."""
    check_replaceable(Path(path), OPENING)


def write_report(evaluation: Evaluation | Comparison, path: PathLike | None = None) -> Path:
    """Writes the report, and returns its path. It replaces only an earlier report.

    By default it goes into the run's folder, or failing that the current one, or else a temporary one.
    """
    if isinstance(evaluation, Comparison):
        page, run, owner = render_comparison(evaluation), None, "comparison"
    else:
        page, run, owner = render(evaluation), evaluation.sources.run, evaluation.run
    if path is None:
        name = file_name("report", evaluation.protocol) + ".html"
        elsewhere = Path(file_name(owner, name))
        for place in [run.path / name, elsewhere] if run and not run.is_bundled else [elsewhere]:
            with suppress(GaitfastError, OSError):
                write_result(place, page, OPENING)
                return place
        path = tempfile.mkdtemp(prefix="gaitfast-") / elsewhere
    write_result(Path(path), page, OPENING)
    return Path(path)


def _fill(template: str, **values: Any) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(ours=published.OURS, **values).encode(errors="replace")


def render_comparison(comparison: Comparison) -> bytes:
    evaluations, first = comparison.evaluations, comparison.first
    curves = {name: [each.probe_sets[name] for each in evaluations.values()] for name in first.probe_sets}
    return _fill(
        "comparison.html.jinja",
        comparison=comparison,
        data=_data_name(first.sources),
        colours=dict(zip(evaluations, cycle(plots.COLOURS))),
        tables=tables.comparison_tables(
            comparison, [*next(iter(curves.values()))[0].metrics] if curves else []
        ),
        curves={name: (plots.cmc_plot(figures), plots.roc_plot(figures)) for name, figures in curves.items()},
        csv=plots.data_url("text/csv", evaluation_csv(comparison)),
    )


def render(evaluation: Evaluation) -> bytes:
    figures, sources = evaluation.probe_sets, evaluation.sources
    return _fill(
        "report.html.jinja",
        evaluation=evaluation,
        data=_data_name(sources),
        colours=dict(zip(figures, cycle(plots.COLOURS))),
        summary=tables.summary_table("Rank-1 by each score", [evaluation]),
        metrics=[tables.metrics_table(name, figure) for name, figure in figures.items()],
        faces=tables.face_tables(evaluation),
        comparisons=list(published.comparisons(evaluation)),
        matrices=tables.view_matrices(evaluation),
        cmc=figures and plots.cmc_plot(figures.values()),
        roc=figures and plots.roc_plot(figures.values()),
        mistakes=[
            (
                mistake.rank,
                [_portrait(sources, index) for index in (mistake.probe, mistake.found, mistake.own)],
            )
            for mistake in evaluation.mistakes
        ],
        csv=plots.data_url("text/csv", evaluation_csv(evaluation)),
        **_of_the_run(evaluation),
    )


def _of_the_run(evaluation: Evaluation) -> dict[str, Any]:
    sources, run = evaluation.sources, evaluation.sources.run
    if run is None or sources.store is None:
        return {"run": None, "training": {}, "illustrations": {}}
    drawn = {} if evaluation.unfinished_at else _illustrations(run, sources.store, sources)
    return {
        "run": {
            "name": run.path.resolve().name,
            "is_bundled": run.is_bundled,
            "record": run.record,
            "settings": vars(run.record.settings),
        },
        "training": plots.validation_plot(run.validation()) | plots.training_plots(run.history()),
        "illustrations": {caption: (plots.png(image), image.shape[1]) for caption, image in drawn.items()},
    }


def _illustrations(run: Run, store: Store, sources: EvaluationInputs) -> dict[str, np.ndarray]:
    walks = [index for index in sources.test if store.walks[index].view in run.record.views]
    recogniser = load_recogniser(run, sources.device)
    drawn = illustrate(recogniser, store, walks) if isinstance(recogniser, ViewGenerator) else {}
    if (grid := recogniser.swap_grid(store, walks or sources.test)) is not None:
        drawn[SWAP_CAPTION] = grid
    return drawn


def _data_name(sources: EvaluationInputs) -> str | None:
    return sources.store.path.resolve().name if sources.store else None


def _portrait(sources: EvaluationInputs, index: int) -> dict[str, Any]:
    gei = sources.store and plots.png(np.rint(255 * sources.store.geis[index]).astype(np.uint8))
    return {"walk": sources.walks[index], "gei": gei}
