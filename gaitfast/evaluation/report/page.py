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
from gaitfast.evaluation.report import plots
from gaitfast.evaluation.report.csv_files import evaluation_csv
from gaitfast.evaluation.results import Evaluation
from gaitfast.generation.illustrations import illustrate
from gaitfast.models.views import ViewGenerator
from gaitfast.runs import load_recogniser

OPENING = b"<!DOCTYPE html>\n<!-- gaitfast report -->"
SWAP_CAPTION = (
    "The appearance of the frame on the left in the pose of the frame on top; grey is a zero vector"
)


def check_report(path: PathLike) -> None:
    """Refuses a path that `write_report` would refuse, so that a long evaluation needn't run first."""
    check_replaceable(Path(path), OPENING)


def write_report(evaluation: Evaluation, path: PathLike | None = None) -> Path:
    """Writes the report, and returns its path. It replaces only an earlier report.

    By default it goes into the run's folder, or failing that the current one, or else a temporary one.
    """
    page = render(evaluation).encode(errors="replace")
    if path is None:
        run, name = evaluation.sources.run, file_name("report", evaluation.protocol) + ".html"
        elsewhere = Path(file_name(run.path.resolve().name if run else evaluation.method, name))
        for place in [run.path / name, elsewhere] if run else [elsewhere]:
            with suppress(GaitfastError, OSError):
                write_result(place, page, OPENING)
                return place
        path = tempfile.mkdtemp(prefix="gaitfast-") / elsewhere
    write_result(Path(path), page, OPENING)
    return Path(path)


def render(evaluation: Evaluation) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    figures, store = evaluation.probe_sets, evaluation.sources.store
    return environment.get_template("report.html.jinja").render(
        evaluation=evaluation,
        data=store.path.resolve().name,
        ours=published.OURS,
        colours=dict(zip(figures, cycle(plots.COLOURS))),
        summary=tables.summary_table("Rank-1 by each score", [evaluation]),
        metrics=[tables.metrics_table(name, figure) for name, figure in figures.items()],
        faces=tables.face_tables(evaluation),
        comparisons=list(published.comparisons(evaluation)),
        matrices=tables.view_matrices(evaluation),
        cmc=figures and plots.cmc_plot(figures.values()),
        roc=figures and plots.roc_plot(figures.values()),
        mistakes=[
            (mistake.rank, [_portrait(store, index) for index in (mistake.probe, mistake.found, mistake.own)])
            for mistake in evaluation.mistakes
        ],
        csv=plots.data_url("text/csv", evaluation_csv(evaluation)),
        **_of_the_run(evaluation),
    )


def _of_the_run(evaluation: Evaluation) -> dict[str, Any]:
    sources, run = evaluation.sources, evaluation.sources.run
    if run is None:
        return {"run": None, "training": {}, "illustrations": {}}
    walks = [index for index in sources.test if sources.store.walks[index].view in run.record.views]
    recogniser = load_recogniser(run, sources.device)
    drawn = illustrate(recogniser, sources.store, walks) if isinstance(recogniser, ViewGenerator) else {}
    if (grid := recogniser.swap_grid(sources.store, walks or sources.test)) is not None:
        drawn[SWAP_CAPTION] = grid
    return {
        "run": {"name": run.path.resolve().name, "record": run.record, "settings": vars(run.record.settings)},
        "training": plots.training_plots(run.history()),
        "illustrations": {caption: (plots.png(image), image.shape[1]) for caption, image in drawn.items()},
    }


def _portrait(store: Store, index: int) -> dict[str, Any]:
    return {
        "walk": store.walks[index],
        "gei": plots.png(np.rint(255 * store.geis[index]).astype(np.uint8)),
    }
