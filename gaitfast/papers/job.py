"""Trains and evaluates every model that a table needs, and fills in our rows."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.progress import Progress, silent
from gaitfast.core.tables import Table
from gaitfast.data import Store, prepare
from gaitfast.data.store import INDEX_FILE
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import Evaluation, evaluate, load_protocol, write_report
from gaitfast.evaluation.job import plan_trials
from gaitfast.evaluation.published import OURS, Column, PaperTable, load_table
from gaitfast.evaluation.report.files import file_name
from gaitfast.evaluation.report.sheets import check_tables_csv, write_tables_csv
from gaitfast.models.settings import Recipe, choose_settings
from gaitfast.papers.timing import time_inference, time_preprocessing
from gaitfast.training import train

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Model:
    """What sets one of a table's models apart from the others."""

    protocol: str
    settings: tuple[tuple[str, object], ...]

    @classmethod
    def of(cls, protocol: str, column: Column) -> "Model":
        return cls(column.protocol(protocol), tuple((column.settings or {}).items()))

    @property
    def name(self) -> str:
        return ", ".join([self.protocol, *(f"{name}={value}" for name, value in self.settings)])


@dataclass(frozen=True)
class Reproduction:
    tables: list[Table]  # the published rows, then ours
    notes: list[str]
    evaluations: dict[str, Evaluation]  # by the model's protocol and settings
    csv_file: Path


def reproduce(
    table: str,
    data: PathLike,
    out: PathLike,
    *,
    recipe: Recipe = "default",
    settings: Mapping[str, object] | None = None,
    video: PathLike | None = None,
    masks: PathLike = "auto",
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Reproduction:
    """Measures our rows of a paper's table. The same call again resumes, and tables can share `out`.

    Args:
        table: one of `table_names()`.
        data: a prepared store, or anything that `prepare` reads.
        out: the folder for the runs, their reports and the table as CSV.
        settings: those that differ from the recipe's, as for `train`.
        video, masks: what GaitNet's Table 7 times the pre-processing on, and how it finds people there.
    """
    paper, out = load_table(table), Path(out)
    if paper.timed and video is None:
        raise GaitfastError(f"{table} times a video's pre-processing. Give a file or a folder with --video.")
    if video is not None and not paper.timed:
        raise GaitfastError(f"{table} times nothing, so leave out --video.")
    chosen = choose_settings(paper.method, recipe, settings)
    csv_file, times = out / f"{table}-{recipe}-seed{chosen.seed}.csv", {}

    device = choose_device(device)
    store = _open_store(Path(data), out, progress)  # the ranks wait longer for `prepare` than they do below
    with distributed.joined(device) as device:
        distributed.on_first(partial(check_tables_csv, csv_file))
        if video is not None:
            times["preprocessing"] = distributed.on_first(
                lambda: time_preprocessing(video, masks, str(device))
            )
        results = _run_models(paper, store, out / "runs", recipe, settings or {}, device, progress)
        if paper.timed:
            (timed,) = results.values()
            times["inference"] = distributed.on_first(lambda: time_inference(timed.sources))
            times["total"] = sum(times.values())
        tables = _fill_in(paper, f"{OURS} ({recipe})", results, times)
        distributed.on_first(partial(write_tables_csv, tables, csv_file))
    evaluations = {model.name: each for model, each in results.items()}
    return Reproduction(tables, _notes(results), evaluations, csv_file)


def _run_models(
    paper: PaperTable,
    store: Store,
    folder: Path,
    recipe: Recipe,
    settings: Mapping[str, object],
    device: torch.device,
    progress: Progress,
) -> dict[Model, Evaluation]:
    cells = ((block, column) for block in paper.blocks for column in block.columns)
    models = {Model.of(protocol, column): None for block, column in cells for protocol in block.protocols}
    for model in models:  # a protocol that doesn't fit must not wait for the models before it
        plan_trials(load_protocol(model.protocol), store)

    results = {}
    for number, model in enumerate(models, 1):
        own = {**settings, **dict(model.settings)}
        chosen = choose_settings(paper.method, recipe, own)
        run = folder / file_name(paper.method, model.name, recipe, f"seed{chosen.seed}")
        logger.info("Model %d of %d, in %s.", number, len(models), run)
        shared: dict[str, Any] = {"protocol": model.protocol, "device": device, "progress": progress}
        train(paper.method, store.path, run, recipe=recipe, settings=own, **shared)
        results[model] = evaluate(run, store.path, precision=chosen.precision, **shared)
        distributed.on_first(partial(write_report, results[model]))
    return results


def _open_store(data: Path, out: Path, progress: Progress) -> Store:
    if (data / INDEX_FILE).exists():
        return Store(data)
    destination = out / "stores" / file_name(data.resolve().name)
    prepare(data, destination, progress=progress)
    return Store(destination)


def _fill_in(
    paper: PaperTable, label: str, results: dict[Model, Evaluation], times: dict[str, float]
) -> list[Table]:
    def read(protocol: str, column: Column, metric: str) -> float | None:
        return times[metric] if paper.timed else column.read(results[Model.of(protocol, column)], metric)

    return paper.lay_out([(block, block.our_rows(label, block.protocols, read)) for block in paper.blocks])


def _notes(results: dict[Model, Evaluation]) -> list[str]:
    """A note that holds for every model is given once."""
    everywhere = set.intersection(*(set(each.notes) for each in results.values()))
    notes = (
        note if note in everywhere else f"{model.protocol}: {note}"
        for model, each in results.items()
        for note in each.notes
    )
    return [*dict.fromkeys(notes), "Other methods' figures, and the paper's own, are quoted as published."]
