"""Scores a run, or a baseline, under a protocol."""

from pathlib import Path

import torch

from gaitfast import generation
from gaitfast.core import distributed
from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import gaps
from gaitfast.evaluation.baselines import BASELINES, GeiRecogniser, fit_projection
from gaitfast.evaluation.gaps import missing_data
from gaitfast.evaluation.matching import run_trials
from gaitfast.evaluation.metrics import Cells, measure
from gaitfast.evaluation.results import Evaluation, EvaluationInputs, worst_mistakes
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.views import ImageSettings
from gaitfast.protocols.labels import sample
from gaitfast.protocols.protocol import Protocol, load_protocol, pick
from gaitfast.protocols.trials import Trials
from gaitfast.runs import Run, load_recogniser
from gaitfast.runs.leaks import refuse_seen, refuse_self_matches, refuse_shared_walks
from gaitfast.runs.run import RECORD_FILE


def evaluate(
    run: PathLike,
    data: PathLike,
    *,
    protocol: PathLike | Protocol,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    progress: Progress = silent,
) -> Evaluation:
    """The accuracy on each of the protocol's probe sets, or a face protocol's errors. It writes no file.

    Under `torchrun` the ranks share the work, and each gets the whole result.

    Args:
        run: a finished run, or the baseline "gei" or "gei-lda".
        data: a store prepared like the one that trained the run.
        protocol: a built-in protocol's name, a TOML file or a JSON split.
        device: "cpu", "cuda" or "cuda:N". "auto" is a GPU when there is one.
        precision: "bfloat16" runs the model under autocast.
        progress: called with a stage's name, the work done and the total.
    """
    with distributed.joined(choose_device(device)) as device:
        with distributed.together():
            baseline = str(run) in BASELINES and not Path(run, RECORD_FILE).exists()
            trained, store, protocol = None if baseline else Run(run), Store(data), load_protocol(protocol)
            sources = EvaluationInputs(trained, store, protocol, protocol.split(store.walks)[1], device)
            if trained:
                trained.check_store(store)
            trials = plan_trials(protocol, store)
            if trained:
                refuse_seen(trained, store, protocol, sources.test)
                recogniser = load_recogniser(trained, device, precision)
        if protocol.rotation:
            return distributed.on_first(lambda: _evaluate_faces(sources))
        if not trained:
            recogniser = _load_baseline(str(run), sources)
        return _evaluate_walks(
            trained.record.method if trained else str(run), recogniser, trials, sources, progress
        )


def plan_trials(protocol: Protocol, store: Store) -> Trials:
    """Refuses a protocol that has nothing to test in this data."""
    _, test = protocol.split(store.walks)
    trials = Trials(protocol, store.walks, test)
    if protocol.rotation:
        views = {store.walks[index].view for index in test}
        if protocol.rotation.source not in views or len(views) < 2:
            raise protocol.misfit(store.walks, "no test images to rotate")
    elif protocol.train == "all":
        raise GaitfastError(f"The protocol {protocol.name} trains on everyone, and leaves nobody to test.")
    elif not trials.protocol.probes:
        raise GaitfastError(
            f"{protocol.name} names no gallery and no probes, and the conditions of {store.path} are not "
            "those of a known data set. Write a TOML protocol that names them. It can take its subjects "
            'from a JSON file, with split = "FILE".'
        )
    elif not trials.met:
        raise trials.protocol.misfit(store.walks, "no test subjects with both gallery and probe walks")
    refuse_self_matches(store, trials)
    return trials


def _load_baseline(name: str, sources: EvaluationInputs) -> Recogniser:
    store, protocol = sources.store, sources.protocol
    if name == "gei":
        return GeiRecogniser(sources.device)
    training, test = protocol.split(store.walks)
    refuse_shared_walks(store, training, test)
    projection = distributed.on_first(lambda: fit_projection(store, protocol, training))
    return GeiRecogniser(sources.device, projection)


def _evaluate_walks(
    method: str, recogniser: Recogniser, trials: Trials, sources: EvaluationInputs, progress: Progress
) -> Evaluation:
    outcomes = run_trials(recogniser, sources.store, trials, progress)
    figures = {name: measure(outcomes, name) for name in trials.met}
    _, *parts = outcomes.best
    missing = gaps.missing_probes(trials.protocol, figures)
    missing += gaps.missing_data(sources.protocol, sources.store.walks)
    missing += gaps.missing_conditions(trials.protocol, figures, sources.store.walks)
    return Evaluation(
        method=method,
        protocol=sources.protocol.name,
        probe_sets=figures,
        parts={score: {name: Cells(outcomes, name).rank1(score) for name in figures} for score in parts},
        partial=bool(missing),
        notes=missing + gaps.unmeasured_rates(figures) + gaps.unenrolled_probes(figures),
        mistakes=worst_mistakes(outcomes),
        sources=sources,
    )


def _evaluate_faces(sources: EvaluationInputs) -> Evaluation:
    """Rotation is measured on the test images. Completion is measured on those that training saw in part."""
    run, store, protocol, rotation = sources.run, sources.store, sources.protocol, sources.protocol.rotation
    assert rotation
    if run is None or not isinstance(settings := run.record.settings, ImageSettings):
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
    notes = missing_data(protocol, store.walks)
    if lacking := [view for view in rotation.targets if view not in errors]:
        notes.append(f"The figures are partial: the data or the model lacks the views {sample(lacking)}.")
    return Evaluation(
        method=run.record.method,
        protocol=protocol.name,
        rotation=errors,
        completion=completion,
        partial=bool(notes),
        notes=notes,
        sources=sources,
    )
