"""Trains MvGSR by alternating back-propagation with persistent chains."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from gaitfast.data import Store
from gaitfast.evaluation.fusion import fit_fusion_weights
from gaitfast.evaluation.mvgsr import MvgsrRecogniser
from gaitfast.evaluation.protocol import Protocol
from gaitfast.evaluation.trials import Trials
from gaitfast.models.inference import linearise
from gaitfast.models.mvgsr import Mvgsr
from gaitfast.training.examples import ExampleTable
from gaitfast.training.steps import Examples, mvgsr_step
from gaitfast.training.trainer import Trainer

logger = logging.getLogger(__name__)

VALIDATION_SHARE = 0.3
MOST_VALIDATION_SUBJECTS = 50
DIVERGED = 25.0  # mean z², which is 1 under the prior


class MvgsrTrainer(Trainer[Mvgsr]):
    """Validation subjects sit out the first half of the steps, fit the fusion weights, and then train too."""

    chains: Tensor  # [examples, d]

    def __init__(
        self, model: Mvgsr, store: Store, indices: Sequence[int], views: Sequence[str], protocol: Protocol
    ) -> None:
        super().__init__(model)
        settings = model.settings
        self.store, self.views = store, views
        self.examples = ExampleTable(store, indices, views, settings)
        model.mean_images.copy_(self.examples.mean_images())
        # A linear generator would put the chains at the principal components, so they start there. Its
        # curvature bounds the step: at twice this move, chains swing instead of settling.
        scores, variance = self.examples.principal_components()
        self.register_buffer("chains", scores.to(model.slopes.device))
        curvature = variance / settings.sigma**2 + 1
        # Rounded, so that a run resumed on another machine finds the same limit.
        self.step_limit = float(f"{(2 / curvature) ** 0.5:.2g}") if settings.limit_step_size else math.inf
        if self.step_limit < settings.step_size:
            logger.info(
                "The Langevin step size is limited to %g, to keep the chains stable.", self.step_limit
            )

        subjects = np.random.default_rng(settings.seed).permutation(np.unique(self.examples.subjects))
        held_out = subjects[: min(int(VALIDATION_SHARE * len(subjects)), MOST_VALIDATION_SUBJECTS)].tolist()
        walks = [index for index in indices if store.walks[index].subject in held_out]
        self.validation = Trials(protocol, store.walks, walks)
        self.fusion_step = settings.steps // 2
        if len(held_out) < 2 or not self.validation.met:
            logger.info("The training subjects yield no validation set, so the fusion weights aren't fitted.")
            self.fusion_step = 0
        self.calibrations = {self.fusion_step, settings.steps}
        self.early_examples = np.flatnonzero(~np.isin(self.examples.subjects, held_out))

    def batch(self, step: int) -> Examples:
        pool = self.early_examples if step < self.fusion_step else np.arange(len(self.examples))
        return self.examples.read(self.random(step).permutation(pool)[: self.model.settings.batch_size])

    def step(self, step: int, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        return mvgsr_step(self.model, self.optimizer, Examples(*batch), self.chains, step, self.step_limit)

    def diagnose(self, values: Mapping[str, float]) -> str | None:
        if not values["latent"] < DIVERGED:
            return (
                f"the Langevin chains diverged (mean z² is {values['latent']:.3g}, where the prior's is 1). "
                "Try a smaller step_size or learning_rate, or a larger sigma"
            )
        return super().diagnose(values)

    def calibrate(self, done: int) -> None:
        linearise(self.model, self.chains)
        if done == self.fusion_step:
            recogniser = MvgsrRecogniser(self.model, self.views, self.model.settings.precision)
            self.model.fusion_weights.copy_(fit_fusion_weights(recogniser, self.store, self.validation))
