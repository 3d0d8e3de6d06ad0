"""Scores a run, a baseline, a function or ready embeddings under a protocol."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from gaitfast import generation
from gaitfast.core import distributed
from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import gaps
from gaitfast.evaluation.describing import Model, Source, Views, describe_all, walk_device
from gaitfast.evaluation.distances import Metric, PartDistance, check_metric
from gaitfast.evaluation.embeddings import Embeddings
from gaitfast.evaluation.matching import Describe, Scorer, nearest_walks, run_trials
from gaitfast.evaluation.metrics import Cells, measure
from gaitfast.evaluation.results import Evaluation, EvaluationInputs, worst_mistakes
from gaitfast.models.views import ImageSettings
from gaitfast.protocols.labels import sample
from gaitfast.protocols.protocol import Protocol, load_protocol, pick
from gaitfast.protocols.trials import Trials, unlabelled_probes, with_probes
from gaitfast.runs.leaks import refuse_seen, refuse_self_matches

SUBMITTED_RANKS = 20

logger = logging.getLogger(__name__)


def evaluate(
    run: Source,
    data: PathLike | None = None,
    *,
    protocol: PathLike | Protocol,
    metric: Metric | None = None,
    views: Views = None,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    progress: Progress = silent,
) -> Evaluation:
    """The accuracy on each of the protocol's probe sets, or a face protocol's errors. It writes no file.

    Under `torchrun` the ranks share the work, and each gets the whole result.

    Args:
        run: a run, finished or not; the baseline "gei" or "gei-lda"; a function from one whole walk, float32
            `[T, C, 64, 64]` in [0, 1], to `[D]` or `[D, parts]`; or embeddings, as an .npz file or a mapping.
        data: a store, prepared like the one that trained the run. Embeddings need none.
        protocol: a built-in protocol's name, a TOML file or a JSON split.
        metric: "cosine" or "euclidean", averaged over the parts. By default a run or a baseline has its own
            score, and anything else the cosine.
        views: for MvGSR, the model's view for each of the store's, or "auto" to take the likeliest.
        device: "cpu", "cuda" or "cuda:N". "auto" is a GPU when there is one. A module gets its walks where
            its weights are. Another function gets them on the CPU, unless a device is named.
        precision: "bfloat16" runs the model under autocast.
        progress: called with a stage's name, the work done and the total.
    """
    with distributed.joined(choose_device(device)):
        with distributed.together():
            model = Model.open(run)
        return evaluate_model(model, data, protocol, metric, views, device, precision, progress)


def evaluate_model(
    model: Model,
    data: PathLike | None,
    protocol: PathLike | Protocol,
    metric: Metric | None,
    views: Views,
    device: str | torch.device,
    precision: Precision,
    progress: Progress,
) -> Evaluation:
    """`evaluate`, once the ranks have joined."""
    with distributed.together():
        check_metric(metric)
        sources, trials = _plan(model, data, protocol, choose_device(device))
    store, run = sources.store, model.run
    if sources.protocol.rotation:
        return distributed.on_first(lambda: _evaluate_faces(model, sources))

    unlabelled, enrolled = _submitted_walks(trials.protocol, sources.walks, sources.test)
    needed = sorted({*trials.gallery, *trials.probes, *unlabelled, *enrolled})
    metric = metric or (None if model.has_own_score else "cosine")
    notes: list[str] = []
    if isinstance(model.source, Embeddings):
        rows, notes = _rows_of(model.name, model.source, sources, needed)
        scorer, describe = _by_distance(model.source.embeddings, rows, needed, metric, sources.device)
    else:
        assert store
        place = walk_device(model, device, sources.device)
        scorer = recogniser = model.recogniser(store, sources.protocol, place, precision, views)
        describe = partial(recogniser.features, store, progress=progress)
        if metric or unlabelled:
            table = describe_all(recogniser, store, needed, progress)
            describe = partial(_look_up, torch.from_numpy(table).to(place), needed)
        if metric:
            scorer, describe = _by_distance(table, range(len(needed)), needed, metric, sources.device)
    if run and model.checkpoint:
        step, steps = model.checkpoint.step, run.record.settings.steps
        notes.append(f"The run is unfinished: these figures are of its checkpoint at step {step} of {steps}.")
    result = Evaluation(
        method=run.record.method if run else model.name,
        protocol=sources.protocol.name,
        run=model.name,
        seed=run.record.settings.seed if run else None,
        unfinished_at=model.checkpoint.step if model.checkpoint else None,
        metric=metric,
        partial=False,
        notes=notes,
        sources=sources,
    )
    if unlabelled:
        rank = partial(_rank_unlabelled, scorer, describe, sources.walks, unlabelled, enrolled)
        result = replace(result, submission=distributed.on_first(rank))
    return _with_figures(result, model, scorer, describe, trials, progress) if trials.met else result


def _plan(
    model: Model, data: PathLike | None, name: PathLike | Protocol, device: torch.device
) -> tuple[EvaluationInputs, Trials]:
    store, protocol = None if data is None else Store(data), load_protocol(name, data or model.path)
    if store:
        walks, tested = store.walks, protocol
    elif isinstance(model.source, Embeddings):
        walks, tested = model.source.walks(protocol), protocol
        # A count of training subjects would take them from a file that has only the others.
        if not isinstance(protocol.train, list) and len({w.subject for w in walks}) == protocol.test_subjects:
            tested = replace(protocol, train="none")
        if trained := {walks[index].subject for index in tested.split(walks)[0]}:
            logger.info("%s trains on %d of these subjects, who are left out.", protocol.name, len(trained))
    else:
        raise GaitfastError(f"Name the store on which to evaluate {model.name}. Only embeddings need none.")
    if model.run and store:
        model.run.check_store(store)
    test, trials = tested.split(walks)[1], plan_trials(tested, store or walks)
    if model.run and store:
        refuse_seen(model.run, store, protocol, test)
    matched = [walks[index] for index in {*trials.gallery, *trials.probes}]
    return EvaluationInputs(model.run, store, protocol, test, device, walks, matched), trials


def plan_trials(protocol: Protocol, data: Store | Sequence[Walk]) -> Trials:
    """Refuses a protocol that has nothing to test in this data."""
    walks = data.walks if isinstance(data, Store) else data
    _, test = protocol.split(walks)
    trials = Trials(protocol, walks, test)
    if protocol.rotation:
        views = {walks[index].view for index in test}
        if protocol.rotation.source not in views or len(views) < 2:
            raise protocol.misfit(walks, "no test images to rotate")
    elif protocol.train == "all":
        raise GaitfastError(f"The protocol {protocol.name} trains on everyone, and leaves nobody to test.")
    elif not trials.protocol.probes:
        raise GaitfastError(
            f"{protocol.name} names no gallery and no probes, and the conditions of this data are not "
            "those of a known data set. Write a TOML protocol that names them. It can take its subjects "
            'from a JSON file, with split = "FILE".'
        )
    elif not trials.met and not _submitted_walks(trials.protocol, walks, test)[0]:
        unit = data.unit if isinstance(data, Store) else "walk"
        raise trials.protocol.misfit(walks, f"no test subjects with both gallery and probe {unit}s")
    if isinstance(data, Store):
        refuse_self_matches(data, trials)
    return trials


def _rows_of(
    name: str, embeddings: Embeddings, sources: EvaluationInputs, needed: Sequence[int]
) -> tuple[Sequence[int], list[str]]:
    """Where these walks are among the embeddings, and notes. With a store, only its walks count."""
    rows, notes = needed, []
    if sources.store:
        own = embeddings.walks(sources.protocol, sources.walks)
        places, walks = (
            {walk: row for row, walk in enumerate(own)},
            [replace(w, length=0) for w in sources.walks],
        )
        if len(places) < len(own):
            raise GaitfastError(f"{name} has rows with the same labels, so it can't be matched with a store.")
        if lost := [walks[index] for index in needed if walks[index] not in places]:
            raise GaitfastError(
                f"{name} has no embedding for {len(lost):,} of the test walks in {sources.store.path}, such "
                f"as {lost[0].subject}/{lost[0].condition}/{lost[0].view}."
            )
        rows = [places[walks[index]] for index in needed]
        if extra := len(places.keys() - set(walks)):
            notes.append(f"{extra:,} of the embeddings are of walks that the store lacks, and are left out.")
    if (seen := embeddings.trained[rows]).any():
        raise GaitfastError(
            f"The model behind {name} was trained on subjects that {sources.protocol.name} tests here, "
            f"such as {sources.walks[needed[int(seen.argmax())]].subject}, so the figures would be too high."
        )
    return rows, notes


def _look_up(table: torch.Tensor, known: Sequence[int], indices: list[int]) -> torch.Tensor:
    return table[torch.from_numpy(np.searchsorted(known, indices))]


def _by_distance(
    embeddings: np.ndarray,
    rows: Sequence[int],
    walks: Sequence[int],
    metric: Metric | None,
    device: torch.device,
) -> tuple[Scorer, Describe]:
    distance = PartDistance(np.atleast_3d(embeddings), rows, metric or "cosine", device)
    return distance, partial(_look_up, torch.arange(len(walks)), walks)


def _submitted_walks(
    protocol: Protocol, walks: Sequence[Walk], test: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The unlabelled probes and their gallery, or nothing if either is missing."""
    if (unlabelled := with_probes(protocol, walks).unlabelled) is None:
        return [], []
    probes = unlabelled_probes(protocol, walks)
    gallery = pick(walks, sorted(set(test) - set(probes)), unlabelled.gallery)
    return (probes, gallery) if probes and gallery else ([], [])


def _rank_unlabelled(
    scorer: Scorer, describe: Describe, walks: Sequence[Walk], probes: list[int], gallery: list[int]
) -> dict[str, list[str]]:
    nearest = nearest_walks(scorer, describe(probes), describe(gallery), SUBMITTED_RANKS)
    subjects = np.array([walks[index].subject for index in gallery])
    return dict(zip((walks[index].view for index in probes), subjects[nearest].tolist(), strict=True))


def _with_figures(
    result: Evaluation, model: Model, scorer: Scorer, describe: Describe, trials: Trials, progress: Progress
) -> Evaluation:
    outcomes = run_trials(scorer, describe, trials, progress)
    figures = {name: measure(outcomes, name) for name in trials.met}
    _, *parts = outcomes.best
    protocol, walks, test = result.sources.protocol, result.sources.walks, result.sources.test
    missing = gaps.missing_probes(trials.protocol, figures)
    missing += gaps.missing_data(protocol, walks, None if model.has_own_score else test)
    missing += gaps.missing_conditions(trials.protocol, figures, walks) + gaps.missing_walks(protocol, walks)
    unsplit = [f"{protocol.missing_split} was not found, so every subject is tested."] * bool(
        protocol.missing_split
    )
    notes = missing + unsplit + gaps.unmeasured_rates(figures) + gaps.unenrolled_probes(figures, trials)
    return replace(
        result,
        probe_sets=figures,
        parts={score: {name: Cells(outcomes, name).rank1(score) for name in figures} for score in parts},
        partial=bool(missing),
        notes=notes + result.notes,
        mistakes=worst_mistakes(outcomes),
    )


def _evaluate_faces(model: Model, sources: EvaluationInputs) -> Evaluation:
    """Rotation is measured on the test images. Completion is measured on those that training saw in part."""
    run, store, protocol, rotation = sources.run, sources.store, sources.protocol, sources.protocol.rotation
    assert rotation
    if run is None or store is None or not isinstance(settings := run.record.settings, ImageSettings):
        raise GaitfastError(f"{protocol.name} measures generated images, so it needs a run of mvgsr.")
    usable = set(run.record.views) & {store.walks[index].view for index in sources.test}
    targets = [view for view in rotation.targets if view in usable]
    if rotation.source not in usable or not targets:
        raise GaitfastError(
            f"{protocol.name} rotates the view {rotation.source} to {sample(rotation.targets)}, but "
            f"{run.path} has generators for {sample(run.record.views)}. Train it with this protocol."
        )
    errors = generation.rotation_errors(
        run, store, sources.test, rotation.source, targets, device=sources.device
    )
    completion = {}
    if settings.occlusion != "none":
        trained = pick(store.walks, protocol.split(store.walks)[0], None, run.record.views)
        completion = generation.completion_errors(run, store, trained, device=sources.device)
    notes = gaps.missing_data(protocol, store.walks)
    if lacking := [view for view in rotation.targets if view not in errors]:
        notes.append(f"The figures are partial: the data or the model lacks the views {sample(lacking)}.")
    return Evaluation(
        method=run.record.method,
        protocol=protocol.name,
        run=model.name,
        seed=settings.seed,
        rotation=errors,
        completion=completion,
        partial=bool(notes),
        notes=notes,
        sources=sources,
    )
