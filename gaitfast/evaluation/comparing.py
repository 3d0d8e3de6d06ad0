"""Several models on the same trials, with intervals for their differences from the first."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.describing import Model, Source, Views
from gaitfast.evaluation.distances import Metric
from gaitfast.evaluation.evaluating import evaluate_model
from gaitfast.evaluation.intervals import Difference, difference
from gaitfast.evaluation.results import Evaluation
from gaitfast.protocols.labels import sample
from gaitfast.protocols.protocol import Protocol, load_protocol


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        evaluations: by the models' names, in the order given.
        differences: each later model's figure minus the first one's, by name, probe set and metric.
    """

    protocol: str
    evaluations: dict[str, Evaluation]
    differences: dict[str, dict[str, dict[str, Difference]]]

    @property
    def first(self) -> Evaluation:
        return next(iter(self.evaluations.values()))

    @property
    def notes(self) -> list[str]:
        """Those that only some models have start with their names."""
        counts = Counter(note for each in self.evaluations.values() for note in set(each.notes))
        notes = (
            note if counts[note] == len(self.evaluations) else f"{name}: {note}"
            for name, each in self.evaluations.items()
            for note in each.notes
        )
        return list(dict.fromkeys(notes))

    def as_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "rank1": {name: each.rank1 for name, each in self.evaluations.items()},
            "differences": asdict(replace(self, evaluations={}))["differences"],
            "evaluations": {name: each.as_json() for name, each in self.evaluations.items()},
        }


def compare(
    runs: Sequence[Source] | Mapping[str, Source],
    data: PathLike | None = None,
    *,
    protocol: PathLike | Protocol,
    metric: Metric | None = None,
    views: Views = None,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    progress: Progress = silent,
) -> Comparison:
    """Evaluates each model, and sets it against the first on the same probes. It writes no file.

    Args:
        runs: two or more of what `evaluate` takes, in a list or by their names.
        data: their store. Files of embeddings alone need none.
        metric: for the functions and the embeddings. Runs and baselines keep their own scores.
        protocol, views, device, precision, progress: as for `evaluate`.
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise GaitfastError("Give at least two models to compare.")
    if load_protocol(protocol).rotation:
        raise GaitfastError("compare sets rates of recognition side by side, and a face protocol has none.")
    evaluations: list[Evaluation] = []
    sources = list(runs.values() if isinstance(runs, Mapping) else runs)
    with distributed.joined(choose_device(device)):
        for source in sources:
            with distributed.together():
                model = Model.open(source)
            own_metric = None if model.has_own_score else metric
            evaluations.append(
                evaluate_model(model, data, protocol, own_metric, views, device, precision, progress)
            )
            _refuse_other_walks(evaluations[0], evaluations[-1])
    names = list(runs) if isinstance(runs, Mapping) else _names(sources, evaluations)
    named = {name: replace(each, run=name) for name, each in zip(names, evaluations, strict=True)}
    first = evaluations[0]
    return Comparison(first.protocol, named, {name: _differences(named[name], first) for name in names[1:]})


def _names(sources: Sequence[Source], evaluations: Sequence[Evaluation]) -> list[str]:
    """Short names where those differ, else the paths as given, and else numbers too."""
    names = [each.run for each in evaluations]
    names = [
        os.fspath(source) if names.count(name) > 1 and isinstance(source, str | os.PathLike) else name
        for name, source in zip(names, sources, strict=True)
    ]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _refuse_other_walks(first: Evaluation, other: Evaluation) -> None:
    ours, theirs = (
        Counter(f"{walk.subject}/{walk.condition}/{walk.view}" for walk in each.sources.matched_walks)
        for each in (first, other)
    )
    if odd := (ours - theirs) + (theirs - ours):
        raise GaitfastError(
            f"{first.run} and {other.run} can't be paired, since only one of them has the walks "
            f"{sample(odd, 3)}. Embed the same walks with both."
        )


def _differences(other: Evaluation, first: Evaluation) -> dict[str, dict[str, Difference]]:
    return {
        name: {
            metric: difference(estimate, base)
            for metric, estimate in figure.metrics.items()
            if estimate and (base := first.probe_sets[name].metrics[metric])
        }
        for name, figure in other.probe_sets.items()
    }
