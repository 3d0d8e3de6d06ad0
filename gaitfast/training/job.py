"""Starts or resumes a run."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError, require
from gaitfast.evaluation.calibration import calibrate_run
from gaitfast.evaluation.protocol import Protocol, load_protocol
from gaitfast.models.gaitnet import GaitNet
from gaitfast.models.settings import Method, Recipe, Settings
from gaitfast.runs import Record, Run, claim_run, older_settings
from gaitfast.training.events import EventLog
from gaitfast.training.gaitnet import GaitNetTrainer
from gaitfast.training.loop import Loop
from gaitfast.training.mvgsr import MvgsrTrainer
from gaitfast.training.plan import Plan, make_plan
from gaitfast.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    method: Method,
    data: str | os.PathLike[str],
    run: str | os.PathLike[str],
    *,
    protocol: str | os.PathLike[str] | Protocol,
    recipe: Recipe = "default",
    settings: Mapping[str, object] | Settings | None = None,
    checkpoint_every: int = 100,
    device: str | torch.device = "auto",
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run:
    """Trains on the protocol's training subjects and writes `model.safetensors` in the folder `run`.

    The same call again resumes from the last checkpoint. With other settings or data it is refused.
    Ctrl-C and SIGTERM save a checkpoint first. Under `torchrun` every rank makes the same call.

    Args:
        data: a prepared store.
        protocol: a built-in protocol's name, or a TOML file.
        settings: those that differ from the recipe's, such as `{"seed": 1, "steps": 2000}`.
        tensorboard: whether to write each step's losses into the folder for TensorBoard.
    """
    if checkpoint_every < 1:
        raise GaitfastError(f"checkpoint_every must be at least 1, not {checkpoint_every}.")
    with distributed.joined(choose_device(device)) as device, ExitStack() as held:
        # Defaults change between versions, and the command that began a run must still resume it.
        older = distributed.on_first(lambda: older_settings(Path(run), method))
        if older and recipe == "default" and not isinstance(settings, Settings):
            settings = {**older, **(settings or {})}
        with distributed.together():
            if tensorboard:
                require("tensorboard", "tensorboard")
            plan = make_plan(method, Store(data), load_protocol(protocol), recipe, settings)
        _check_ranks_agree(plan.record, checkpoint_every)
        claimed = distributed.on_first(lambda: held.enter_context(claim_run(Path(run), plan.record)))
        with distributed.together():
            events = EventLog(claimed) if tensorboard and distributed.rank() == 0 else None
        if not distributed.on_first(lambda: _is_complete(claimed)):
            trainer = _build_trainer(plan, device)
            Loop(trainer, claimed, checkpoint_every, events).train(device, progress)
        distributed.on_first(
            lambda: calibrate_run(claimed, plan.store, plan.validation, plan.training, device)
        )
    return claimed


def _check_ranks_agree(record: Record, checkpoint_every: int) -> None:
    (first, first_interval), *others = distributed.gather((record, checkpoint_every))
    for rank, (other, interval) in enumerate(others, 1):
        differences = other.differences(first)
        if interval != first_interval:
            differences.append(f"checkpoint_every is {interval}, not {first_interval}")
        if differences:
            raise GaitfastError(
                f"Rank {rank} differs from rank 0: {'; '.join(differences)}. "
                "Give every machine the same command and a copy of the same store."
            )


def _is_complete(run: Run) -> bool:
    if not run.model_file.exists():
        return False
    run.load_model()  # a damaged model must not pass for a finished one
    steps = run.record.settings.steps
    logger.info("Resuming from step %d of %d: the run is complete.", steps, steps)
    return True


def _build_trainer(plan: Plan, device: torch.device) -> Trainer:
    record, ranks = plan.record, distributed.size()
    logger.info(
        "Training %s on %d walks of %d subjects, on %s.",
        *(record.method, len(plan.training), len(record.subjects)),
        device if ranks == 1 else f"{ranks} {device.type} ranks",
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(record.settings.seed)
        model = record.build_model().to(device)
    if isinstance(model, GaitNet):
        return GaitNetTrainer(model, plan.store, plan.training)
    return MvgsrTrainer(model, plan.store, plan.training, record.views, plan.protocol, plan.validation)
