"""Starts or resumes a run."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.core.schema import validate
from gaitfast.data import Store
from gaitfast.errors import GaitfastError, require
from gaitfast.evaluation.calibration import calibrate_run
from gaitfast.models.method import Changes, Method
from gaitfast.models.registry import find_method
from gaitfast.models.settings import Recipe, Settings
from gaitfast.models.trainer import Trainer, TrainingData
from gaitfast.models.views import holds_faces
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.runs import Record, Run
from gaitfast.runs.leaks import found_by_content
from gaitfast.runs.record import subject_digests, walk_digests
from gaitfast.runs.run import claim_run, older_settings
from gaitfast.training.events import EventLog
from gaitfast.training.loop import Loop
from gaitfast.training.starts import choose_start, recorded_init
from gaitfast.training.validation import Validation

logger = logging.getLogger(__name__)

FEWEST_HELD_OUT, MOST_HELD_OUT = 5, 200  # fewer measure nothing, and are worth more as training subjects


def train(
    method: str,
    data: PathLike,
    run: PathLike,
    *,
    protocol: PathLike | Protocol,
    recipe: Recipe = "default",
    settings: Mapping[str, object] | Settings | None = None,
    init: PathLike | None = None,
    checkpoint_every: int = 100,
    validate_every: int | None = None,
    device: str | torch.device = "auto",
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run:
    """Trains on the protocol's training subjects and writes `model.safetensors` in the folder `run`.

    The same call again resumes from the last checkpoint. With more `steps` it trains a finished run on. With
    other settings or data it is refused.
    Ctrl-C and SIGTERM save a checkpoint first. Under `torchrun` every rank makes the same call.

    Args:
        method: "gaitnet" or "mvgsr".
        data: a prepared store, or its path.
        run: a new or empty folder, or the run to resume.
        protocol: a built-in protocol's name, or a TOML file.
        recipe: "default" for the most accurate settings, or "paper" for the published ones.
        settings: those that differ from the recipe's, such as `{"seed": 1, "steps": 2000}`.
        init: the model to start from: "pretrained", another run, or "none" for random weights. By default,
            the default recipe starts from "pretrained" where that fits the settings and the store.
        checkpoint_every: the number of steps between checkpoints.
        validate_every: the number of steps between measurements of the validation subjects' rank-1, or 0 for
            none. By default there are 2 to 20.
        device: "cpu", "cuda" or "cuda:N". "auto" is a GPU when there is one.
        tensorboard: whether to write each step's losses into the folder for TensorBoard.
        progress: called with a stage's name, the work done and the total.
    """
    folder = Path(run)
    with distributed.joined(choose_device(device)) as device:
        # Defaults change between versions, and the command that began a run must still resume it.
        older = distributed.on_first(lambda: older_settings(folder, method, recipe))
        init = distributed.on_first(lambda: recorded_init(folder, init))
        if older and not isinstance(settings, Settings):
            settings = {**older, **(settings or {})}
        with distributed.together():
            found, store = find_method(method), Store(data)
            protocol = load_protocol(protocol, store)
            start, settings = choose_start(found, store, protocol, recipe, settings, init)
            record, split = plan_run(found, store, protocol, recipe, settings, start)
            if (validate_every or 0) < 0:
                raise GaitfastError(f"validate_every must be at least 0, not {validate_every}.")
            validation = Validation(record, split, validate_every) if split.validation else None
        make_trainer = partial(build_trainer, record, split, device, start)
        with trained_run(
            folder, record, make_trainer, checkpoint_every, device, tensorboard, progress, validation
        ) as done:
            distributed.on_first(lambda: calibrate_run(done, store, split.validation, device=device))
    return done


@contextmanager
def trained_run(
    folder: Path,
    record: Record,
    make_trainer: Callable[[], Trainer],
    checkpoint_every: int,
    device: torch.device,
    tensorboard: bool,
    progress: Progress,
    validation: Validation | None = None,
) -> Iterator[Run]:
    """Claims the folder, and trains whatever is left. The folder stays claimed within the block."""
    with distributed.together():
        if checkpoint_every < 1:
            raise GaitfastError(f"checkpoint_every must be at least 1, not {checkpoint_every}.")
        if tensorboard:
            require("tensorboard", "tensorboard")
    _check_ranks_agree(record, checkpoint_every, validation.steps if validation else set())
    with ExitStack() as held:
        claimed = distributed.on_first(lambda: held.enter_context(claim_run(folder, record)))
        with distributed.together():
            events = EventLog(claimed) if tensorboard and distributed.rank() == 0 else None
        if not distributed.on_first(lambda: _is_complete(claimed)):
            Loop(make_trainer(), claimed, checkpoint_every, events, validation).train(device, progress)
        yield claimed


def plan_run(
    method: Method,
    store: Store,
    protocol: Protocol,
    recipe: Recipe,
    changes: Changes,
    start: Run | None = None,
) -> tuple[Record, TrainingData]:
    """Decides on the settings, and on the walks that train."""
    settings = method.suit_store(store, recipe, changes)
    indices, _ = protocol.split(store.walks)
    if len({store.walks[index].subject for index in indices}) < 2:
        raise protocol.misfit(store.walks, "fewer than two training subjects")
    known = found_by_content(start, store, start.record.subjects) if start else {}
    indices, validation = (indices, []) if holds_faces(store) else _hold_out(store, indices, settings, known)
    data = TrainingData(store, protocol, method.training_walks(store, indices, settings), validation)
    used = {*data.training, *validation}
    seen = {store.walks[index].subject for index in used}
    others = (index for index, walk in enumerate(store.walks) if walk.subject in seen and index not in used)
    fields = dict(
        method=method.name,
        settings=settings,
        protocol=protocol.name,
        preprocessing=store.preprocessing,
        channels=store.channels,
        views=data.views,
        subjects=subject_digests(store, data.training),
        validation=subject_digests(store, validation),
        walks=walk_digests(store, sorted(used)),
        other_walks=walk_digests(store, others),
        starts=start.as_starts() if start else (),
    )
    return validate(Record, fields, f"Can't train on {store.path}"), data


def _hold_out(
    store: Store, indices: Sequence[int], settings: Settings, known: Collection[str]
) -> tuple[list[int], list[int]]:
    """Splits the walks into those that train and those of validation subjects, who aren't `known`."""
    subjects = sorted({store.walks[index].subject for index in indices}.difference(known))
    count = min(int(settings.validation_share * len(subjects)), MOST_HELD_OUT)
    drawn = np.random.default_rng(settings.seed).permutation(len(subjects))[:count]
    held_out = {subjects[position] for position in drawn if count >= FEWEST_HELD_OUT}
    return (
        [index for index in indices if store.walks[index].subject not in held_out],
        [index for index in indices if store.walks[index].subject in held_out],
    )


def _check_ranks_agree(record: Record, checkpoint_every: int, validated: set[int]) -> None:
    (first, first_interval, first_validated), *others = distributed.gather(
        (record, checkpoint_every, validated)
    )
    for rank, (other, interval, steps) in enumerate(others, 1):
        differences = other.differences(first)
        if interval != first_interval:
            differences.append(f"checkpoint_every is {interval}, not {first_interval}")
        if steps != first_validated and not differences:
            differences.append("validate_every is different")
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


def build_trainer(
    record: Record, data: TrainingData, device: torch.device, start: Run | None = None
) -> Trainer:
    ranks = distributed.size()
    logger.info(
        "Training %s on %d %ss of %d subjects%s, on %s.",
        *(record.method, len(data.training), data.store.unit, len(record.subjects)),
        f", starting from {record.starts[0].name}" if start else "",
        device if ranks == 1 else f"{ranks} {device.type} ranks",
    )
    method, model = find_method(record.method), seeded_model(record)
    if start:
        method.adopt(model, start.load_model())
    return method.trainer(model.to(device), data)


def seeded_model(record: Record) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(record.settings.seed)
        return record.build_model()
