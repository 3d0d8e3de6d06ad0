"""The model in a checkpoint, with what training would fit if it ended there."""

import torch

from gaitfast.core.devices import Precision
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.registry import find_method
from gaitfast.models.trainer import TrainingData
from gaitfast.protocols.protocol import Protocol
from gaitfast.runs.checkpoint import Checkpoint
from gaitfast.runs.record import subject_digests
from gaitfast.runs.run import Run


def unfinished_recogniser(
    run: Run,
    checkpoint: Checkpoint,
    store: Store,
    protocol: Protocol,
    device: torch.device,
    precision: Precision,
) -> Recogniser:
    """Every rank must call it. `store` has the training walks, on which the whitening is fitted."""
    record, method = run.record, find_method(run.record.method)
    with torch.random.fork_rng(devices=[]):
        model = record.build_model().to(device)
    if record.subjects:
        trainer = method.trainer(model, TrainingData(store, protocol, _training_walks(run, store)))
    else:
        trainer = method.pretrainer(model)
    run.restore(trainer, checkpoint)
    trainer.fit_unless_fitted(checkpoint.step)
    recogniser = record.recogniser(model.eval(), precision)
    recogniser.check_store = run.check_store
    return recogniser


def _training_walks(run: Run, store: Store) -> list[int]:
    subjects, listed = (
        run.record.subjects,
        {digest for walks in run.record.walks.values() for digest in walks},
    )
    theirs = [index for index, walk in enumerate(store.walks) if walk.subject in subjects]
    for indices in ([index for index in theirs if store.digests[index] in listed], theirs):
        if subject_digests(store, indices) == subjects:  # older versions list few walks or none
            return indices
    raise GaitfastError(
        f"{run.path} hasn't finished training, so its model must first be fitted to its training walks, "
        f"which {store.path} lacks. Use the store that it trains on, or run its train command again."
    )
