"""Rank-1 on the validation subjects, while a model trains."""

from itertools import accumulate, groupby

import numpy as np

from gaitfast.evaluation.matching import run_trials
from gaitfast.evaluation.metrics import Cells
from gaitfast.models.trainer import Trainer, TrainingData
from gaitfast.protocols.trials import Trials
from gaitfast.runs import Record

FEWEST_SUBJECTS, MOST_WALKS = 5, 512  # further subjects are left out once those before have this many walks
FEWEST_TIMES, MOST_TIMES = 2, 20
STEPS_A_WALK, MOST_FITTED_WALKS = 2, 1024  # space the measurements out, to about a tenth of the time


class Validation:
    """The protocol's trials among the validation subjects.

    Attributes:
        steps: the counts of steps after which it is due. Empty if there is nothing to measure.
    """

    def __init__(self, record: Record, data: TrainingData, every: int | None) -> None:
        self.record, self.store = record, data.store
        self.trials = Trials(data.protocol, data.store.walks, _first_subjects(data))
        total = record.settings.steps
        if every is None:
            walks = min(len(data.training), MOST_FITTED_WALKS) + len(self.trials.gallery + self.trials.probes)
            times = int(np.clip(total // (STEPS_A_WALK * walks), FEWEST_TIMES, MOST_TIMES))
            every = -(-total // times)
        self.steps = {*range(every, total, every), total} if every and self.trials.met else set()

    def rank1(self, trainer: Trainer, done: int) -> float:
        """In percent, as the mean over the probe sets. Every rank must call it."""
        with trainer.as_if_finished(done) as model:
            recogniser = self.record.recogniser(model, self.record.settings.precision)
            outcomes = run_trials(
                recogniser, lambda walks: recogniser.features(self.store, walks), self.trials
            )
        score = next(iter(outcomes.best))
        return float(np.mean([Cells(outcomes, name).rank1(score) for name in self.trials.met]))


def _first_subjects(data: TrainingData) -> list[int]:
    def subject(index: int) -> str:
        return data.store.walks[index].subject

    views = set(data.views)  # a model may know no others
    known = (index for index in data.validation if data.store.walks[index].view in views)
    groups = [list(walks) for _, walks in groupby(sorted(known, key=subject), subject)]
    fitting = sum(count <= MOST_WALKS for count in accumulate(map(len, groups)))
    return [index for walks in groups[: max(fitting, FEWEST_SUBJECTS)] for index in walks]
