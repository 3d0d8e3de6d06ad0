"""Reproduces a paper's table from a user's copy of its data, by training and evaluating its models."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.files import PathLike, file_name
from gaitfast.core.progress import Progress, silent
from gaitfast.core.tables import Table
from gaitfast.data import Store, prepare
from gaitfast.data.store import INDEX_FILE
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import Evaluation, evaluate, load_protocol, load_recogniser, write_report
from gaitfast.evaluation.evaluating import plan_trials
from gaitfast.evaluation.published import OURS, Column, PaperTable, load_table, table_names
from gaitfast.evaluation.report.csv_files import check_tables_csv, write_tables_csv
from gaitfast.evaluation.results import EvaluationInputs
from gaitfast.models.registry import find_method
from gaitfast.models.settings import Recipe
from gaitfast.training import train
from gaitfast.video import VideoOptions, follow_people
from gaitfast.video.masks import make_masker

__all__ = ["Reproduction", "reproduce", "table_names"]

logger = logging.getLogger(__name__)

TIMED_WALKS = 64


@dataclass(frozen=True)
class _Variant:
    """What sets one of a table's models apart from the others."""

    protocol: str
    settings: tuple[tuple[str, object], ...]

    @classmethod
    def of(cls, protocol: str, column: Column) -> "_Variant":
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
        video: what GaitNet's Table 7 times the pre-processing on.
        masks: how people are found in that video.
    """
    paper, out = load_table(table), Path(out)
    if paper.timed and video is None:
        raise GaitfastError(f"{table} times a video's pre-processing. Give a file or a folder with --video.")
    if video is not None and not paper.timed:
        raise GaitfastError(f"{table} times nothing, so leave out --video.")
    chosen = find_method(paper.method).choose_settings(recipe, settings)
    csv_file, times = out / f"{table}-{recipe}-seed{chosen.seed}.csv", {}

    device = choose_device(device)
    store = _open_store(Path(data), out, progress)  # the ranks wait longer for `prepare` than they do below
    with distributed.joined(device) as device:
        distributed.on_first(partial(check_tables_csv, csv_file))
        if video is not None:
            times["preprocessing"] = distributed.on_first(
                lambda: _time_preprocessing(video, masks, str(device))
            )
        results = _run_models(paper, store, out / "runs", recipe, settings or {}, device, progress)
        if paper.timed:
            (timed,) = results.values()
            times["inference"] = distributed.on_first(lambda: _time_inference(timed.sources))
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
) -> dict[_Variant, Evaluation]:
    cells = ((block, column) for block in paper.blocks for column in block.columns)
    models = {_Variant.of(protocol, column): None for block, column in cells for protocol in block.protocols}
    for model in models:  # a protocol that doesn't fit must not wait for the models before it
        plan_trials(load_protocol(model.protocol), store)

    results = {}
    for number, model in enumerate(models, 1):
        own = {**settings, **dict(model.settings)}
        chosen = find_method(paper.method).choose_settings(recipe, own)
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
    paper: PaperTable, label: str, results: dict[_Variant, Evaluation], times: dict[str, float]
) -> list[Table]:
    def read(protocol: str, column: Column, metric: str) -> float | None:
        return times[metric] if paper.timed else column.read(results[_Variant.of(protocol, column)], metric)

    return paper.lay_out([(block, block.our_rows(label, block.protocols, read)) for block in paper.blocks])


def _notes(results: dict[_Variant, Evaluation]) -> list[str]:
    """A note that holds for every model is given once."""
    everywhere = set.intersection(*(set(each.notes) for each in results.values()))
    notes = (
        note if note in everywhere else f"{model.protocol}: {note}"
        for model, each in results.items()
        for note in each.notes
    )
    return [*dict.fromkeys(notes), "Other methods' figures, and the paper's own, are quoted as published."]


def _time_preprocessing(video: PathLike, masks: PathLike, device: str) -> float:
    """From a video file, or a folder of frames, to aligned crops of everyone in it."""
    options, frames = VideoOptions(masks=masks, device=device), [0]
    if not options.models_background:
        options = replace(options, masks=make_masker(options))  # loading a network is no part of a frame
    start = time.perf_counter()
    deque(follow_people(video, options, progress=lambda stage, done, total: frames.append(done)), 0)
    return 1000 * (time.perf_counter() - start) / frames[-1]


def _time_inference(sources: EvaluationInputs) -> float:
    """From the aligned frames of test walks to their gait features."""
    assert sources.run and sources.store
    store, walks = sources.store, sources.test[:TIMED_WALKS]
    recogniser = load_recogniser(sources.run, sources.device, sources.run.record.settings.precision)
    recogniser.features(store, walks)  # reads the frames from the disk, and compiles any kernels
    start = time.perf_counter()
    recogniser.features(store, walks).cpu()  # the copy waits for a GPU
    return 1000 * (time.perf_counter() - start) / sum(store.walks[index].length for index in walks)
