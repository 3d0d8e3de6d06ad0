"""A checkpoint: a trainer's state and each step's losses, in one file so that they can't disagree."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaitfast.errors import GaitfastError
from gaitfast.runs.tensors import load_tensors, save_tensors

HISTORY_PREFIX = "history."
TABLES = {"validation": torch.float64, "earlier_lengths": torch.int64}  # of History, as rows (step, value)


class History(dict[str, "array[float]"]):
    """Each loss at the latest steps: all of them, unless the run began before losses were kept.

    Attributes:
        validation: the rank-1 after some counts of steps.
        earlier_lengths: for each count of steps at which the run was made longer, its length until then.
    """

    def __init__(self, losses: Mapping[str, "array[float]"] | None = None) -> None:
        super().__init__(losses or {})
        self.validation: dict[int, float] = {}
        self.earlier_lengths: dict[int, int] = {}

    def length_at(self, step: int, latest: int) -> int:
        """The length of the run whose schedule gave this step, counted from 0, its learning rate."""
        return next((length for until, length in self.earlier_lengths.items() if step < until), latest)

    def append(self, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self.setdefault(name, array("f")).append(value)


@dataclass(frozen=True)
class Checkpoint:
    step: int  # how many are done
    state: dict[str, Tensor]
    history: History

    def save(self, path: Path) -> None:
        losses = {HISTORY_PREFIX + name: torch.from_numpy(np.array(v)) for name, v in self.history.items()}
        rows = {name: [*getattr(self.history, name).items()] for name in TABLES}
        tables = {name: torch.tensor(rows[name], dtype=dtype) for name, dtype in TABLES.items() if rows[name]}
        save_tensors(path, {**self.state, **losses, **tables, "step": torch.tensor(self.step)})

    @classmethod
    def load(cls, path: Path, steps: int) -> Self:
        """Reads the checkpoint of a run that is `steps` long."""
        state = load_tensors(path)
        step = state.pop("step", torch.tensor(0))
        losses = {name: state.pop(name) for name in sorted(state) if name.startswith(HISTORY_PREFIX)}
        tables = {name: state.pop(name) for name in TABLES if name in state}
        if not (
            (step.dtype, step.dim()) == (torch.int64, 0)
            and 0 < step <= steps
            and all(v.dtype == torch.float32 and v.dim() == 1 and len(v) <= step for v in losses.values())
            and len({len(values) for values in losses.values()}) <= 1
            and all(v.dtype == TABLES[name] and v.shape[1:] == (2,) for name, v in tables.items())
        ):
            raise GaitfastError(f"{path} doesn't belong to this run.")
        history = History(
            {name.removeprefix(HISTORY_PREFIX): array("f", v.tolist()) for name, v in losses.items()}
        )
        for name, table in tables.items():
            setattr(history, name, {int(at): value for at, value in table.tolist()})
        return cls(int(step), state, history)

    def loss_table(self) -> dict[str, np.ndarray]:
        """`step`, counted from 1, and each loss."""
        if not self.history:
            return {}
        count = len(next(iter(self.history.values())))
        losses = {name: np.array(values) for name, values in self.history.items()}
        return {"step": np.arange(self.step - count, self.step) + 1, **losses}
