"""What `evaluate` returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import torch

from gaitfast.data import Store, Walk
from gaitfast.evaluation.matching import Outcomes
from gaitfast.evaluation.metrics import Figure
from gaitfast.protocols.protocol import Protocol
from gaitfast.runs import Run

MISTAKES = 12


@dataclass(frozen=True)
class Mistake:
    """Indices of walks: a probe, its wrong best match, and the best of its subject, who came at `rank`."""

    probe: int
    found: int
    own: int
    rank: int


@dataclass(frozen=True)
class EvaluationInputs:
    """What an evaluation was made from, which its report shows too."""

    run: Run | None  # a baseline, a function and embeddings have none
    store: Store | None  # embeddings need none
    protocol: Protocol
    test: list[int]
    device: torch.device
    walks: Sequence[Walk]  # the store's, or else the embeddings'
    matched_walks: Sequence[Walk]  # the probes and their galleries


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """docs/evaluation.md describes the fields."""

    method: str
    protocol: str
    run: str  # the name of the run, baseline, function or file
    seed: int | None = None
    unfinished_at: int | None = None  # the step of the checkpoint, if the run hadn't finished
    metric: str | None = None  # None is the method's own score
    probe_sets: dict[str, Figure] = field(default_factory=dict)
    parts: dict[str, dict[str, float]] = field(default_factory=dict)  # rank-1 by each of the other scores
    rotation: dict[str, dict[str, float]] = field(default_factory=dict)  # errors by target view
    completion: dict[str, float] = field(default_factory=dict)
    partial: bool  # whether the data lacks subjects, views or conditions of the protocol
    notes: list[str]
    mistakes: list[Mistake] = field(default_factory=list, repr=False)
    submission: dict[str, list[str]] = field(default_factory=dict, repr=False)  # by unlabelled probe
    sources: EvaluationInputs = field(repr=False, compare=False)

    @property
    def rank1(self) -> dict[str, float]:
        return {name: figure.rank1 for name, figure in self.probe_sets.items()}

    def as_json(self) -> dict[str, Any]:
        shown = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        figures = {
            name: asdict(figure, dict_factory=_without_replicates) for name, figure in self.probe_sets.items()
        }
        return {"rank1": self.rank1, **shown, "probe_sets": figures}


def _without_replicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in pairs if name != "replicates"}


def worst_mistakes(outcomes: Outcomes) -> list[Mistake]:
    """The trials in which the right subject came latest, one for each subject."""
    trials, best = outcomes.trials, next(iter(outcomes.best.values()))
    ranks = outcomes.rank * np.any(list(trials.met.values()), 0)
    order = np.argsort(-ranks.max(1), kind="stable")
    firsts = np.sort(np.unique(trials.probe_subjects[order], return_index=True)[1])
    return [
        Mistake(
            trials.probes[row], trials.gallery[best[at]], trials.gallery[outcomes.own[at]], int(ranks[at])
        )
        for row in order[firsts[:MISTAKES]]
        if ranks[at := (row, ranks[row].argmax())] > 1
    ]
