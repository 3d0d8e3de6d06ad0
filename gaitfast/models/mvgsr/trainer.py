"""Trains MvGSR by alternating back-propagation with persistent chains."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.models.mvgsr.examples import ExampleTable
from gaitfast.models.mvgsr.fitting import fit_fusion_weights, fit_whitening
from gaitfast.models.mvgsr.inference import linearise, stable_step_size
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.recogniser import MvgsrRecogniser
from gaitfast.models.mvgsr.step import Examples, join_shards, mvgsr_step, shard_of
from gaitfast.models.trainer import Trainer, TrainingData
from gaitfast.protocols.protocol import Protocol
from gaitfast.protocols.trials import Trials

logger = logging.getLogger(__name__)

SITTING_OUT, MOST_SITTING_OUT = 0.3, 50  # the share and number of training subjects
DIVERGED = 25.0  # mean z², which is 1 under the prior


class MvgsrTrainer(Trainer[Mvgsr]):
    """The fusion weights are fitted on the validation subjects.

    Without any, some training subjects sit out the first half of the steps, fit them, and then train too.
    """

    chains: Tensor  # [examples of this rank, d]
    shares_batch_norm = False  # the face generators' statistics come from the prior, alike on every rank

    def __init__(self, model: Mvgsr, data: TrainingData) -> None:
        super().__init__(model)
        self.store, self.views = data.store, data.views
        self.examples = ExampleTable(data.store, data.training, self.views, model.settings)
        self._start_chains()
        self._plan_fusion(data.training, data.protocol, data.validation)

    def _start_chains(self) -> None:
        settings, mean_images = self.model.settings, self.examples.mean_images()
        self.model.mean_images.copy_(mean_images)
        # A linear generator would put the chains at the principal components; the first sets its curvature.
        if settings.chain_start == "components" or settings.limit_step_size:
            start, variance = self.examples.principal_components(mean_images)
        if settings.chain_start == "prior":
            generator = torch.Generator().manual_seed(settings.seed)
            start = torch.randn(len(self.examples), settings.latent_size, generator=generator)
        self.register_buffer("chains", shard_of(start).to(self.model.slopes.device))
        self.step_limit = math.inf
        if settings.limit_step_size:
            self.step_limit = stable_step_size(variance / settings.sigma**2 + 1)
        if self.step_limit < settings.step_size:
            logger.info(
                "The Langevin step size is limited to %g, to keep the chains stable.", self.step_limit
            )

    def _plan_fusion(self, indices: Sequence[int], protocol: Protocol, validation: Sequence[int]) -> None:
        settings, walks = self.model.settings, self.store.walks
        self.fusion_step, sitting_out = settings.steps, []
        # Training subjects' hidden pixels must stay unseen, and face protocols don't match anybody.
        if not validation and settings.occlusion == "none" and not settings.faces:
            subjects = np.random.default_rng(settings.seed).permutation(np.unique(self.examples.subjects))
            sitting_out = subjects[: min(int(SITTING_OUT * len(subjects)), MOST_SITTING_OUT)].tolist()
            validation = [index for index in indices if walks[index].subject in sitting_out]
            self.fusion_step = settings.steps // 2
        self.validation = Trials(protocol, walks, [i for i in validation if walks[i].view in self.views])
        if len(self.validation.subjects) < 2 or not self.validation.met:
            if not settings.faces:
                logger.info(
                    "The training subjects yield no validation set, so the fusion weights aren't fitted."
                )
            self.fusion_step = 0
        self.fitting_steps = {self.fusion_step, settings.steps}
        self.early_examples = np.flatnonzero(~np.isin(self.examples.subjects, sitting_out))

    def keep_first_plan(self, steps: int) -> None:
        """Subjects who have trained can't sit out again."""
        if 0 < self.fusion_step < self.settings.steps:
            self.fusion_step = steps // 2
            self.fitting_steps = {self.fusion_step, self.settings.steps}

    def _pool(self, step: int) -> np.ndarray:
        return self.early_examples if step < self.fusion_step else np.arange(len(self.examples))

    def batch(self, step: int) -> Examples:
        ids = self.random(step).permutation(self._pool(step))[: self.model.settings.batch_size]
        return Examples(torch.from_numpy(ids), *self.examples.read(ids[distributed.share(len(ids))]))

    def step(self, step: int, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        return mvgsr_step(self.replica, self.optimizer, Examples(*batch), self.chains, step, self.step_limit)

    def diagnose(self, values: Mapping[str, float]) -> str | None:
        if not values["latent"] < DIVERGED:
            return (
                f"the Langevin chains diverged (mean z² is {values['latent']:.3g}, where the prior's is 1). "
                "Try a smaller step_size or learning_rate, or a larger sigma"
            )
        return super().diagnose(values)

    def fit(self, done: int) -> None:
        linearise(self.model, join_shards(self.chains).to(self.chains.device))
        if self.model.space is not None:
            fit_whitening(self.model, self.model.space, self.examples, self._pool(done - 1))
        if done == self.fusion_step:
            recogniser = MvgsrRecogniser(self.model, self.views, self.model.settings.precision)
            self.model.fusion_weights.copy_(fit_fusion_weights(recogniser, self.store, self.validation))

    def snapshot(self) -> dict[str, Tensor]:
        return {**super().snapshot(), "chains": join_shards(self.chains)}

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        super().restore({**snapshot, "chains": shard_of(snapshot["chains"])})
