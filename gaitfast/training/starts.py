"""Chooses the trained model that a run starts from."""

import logging
from dataclasses import asdict
from pathlib import Path

from gaitfast.core.files import PathLike
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.method import Changes, Method
from gaitfast.models.settings import Recipe, Settings
from gaitfast.protocols.protocol import Protocol
from gaitfast.runs import Run
from gaitfast.runs.bundled import FOLDER, NAMES, PRETRAINED
from gaitfast.runs.record import describe_differences
from gaitfast.runs.run import RECORD_FILE

logger = logging.getLogger(__name__)

NONE = "none"


def recorded_init(folder: Path, init: PathLike | None) -> PathLike | None:
    """What `init` meant when the run in this folder began, which may be under another release."""
    if not (folder / RECORD_FILE).exists():
        return init
    if not (starts := Run(folder).record.starts):
        return NONE if init is None else init
    return starts[0].name if starts[0].name in NAMES and str(init or PRETRAINED) == PRETRAINED else init


def choose_start(
    method: Method, store: Store, protocol: Protocol, recipe: Recipe, changes: Changes, init: PathLike | None
) -> tuple[Run | None, Changes]:
    """The run to start from, and the changes to the recipe that go with it.

    Without `init`, the default recipe takes the bundled model if it fits.
    """
    if str(init) == NONE or (init is None and (recipe != "default" or not method.settings.SHAPE)):
        return None, changes
    start = Run(FOLDER / NAMES[-1] if init is None else init)
    if not method.settings.SHAPE:
        raise GaitfastError(f"{method.name} can't start from another run. Leave out --init.")
    tuned = changes
    if start.record.method != method.name:
        misfits = [f"the method is {method.name}, not {start.record.method}"]
    else:
        if recipe == "default" and not isinstance(changes, Settings):
            subjects = {store.walks[index].subject for index in protocol.split(store.walks)[0]}
            tuned = {**start.record.settings.fine_tuning(len(subjects)), **(changes or {})}
        misfits = _misfits(method.suit_store(store, recipe, tuned), store, start)
    if not misfits:
        return start, tuned
    if init is not None:
        raise GaitfastError(f"Can't start from {init}: here {'; '.join(misfits)}.")
    logger.info("Starting from random weights. The bundled model doesn't fit: here %s.", "; ".join(misfits))
    return None, changes


def _misfits(settings: Settings, store: Store, start: Run) -> list[str]:
    ours, theirs = (
        {name: asdict(each)[name] for name in settings.SHAPE} for each in (settings, start.record.settings)
    )
    return start.record.store_differences(store) or describe_differences(ours, theirs)
