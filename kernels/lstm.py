"""The LSTM ops on a GPU. A call copies its inputs in and replays one graph, backward pass included."""

import math
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from gaitfast.ops import torch_private
from gaitfast.ops.lstm import Identities, Sequences
from gaitfast.ops.verdicts import typical_batch

from . import fallback, recurrence, tiles
from .cross_entropy import coefficients_kernel, cross_entropy_kernel
from .graphs import Replay, Workspace, workspace
from .launch import Launch, Step
from .matmul import dot_mode, matmul, storage_dtype

_BLOCK_LOGITS = 2**22  # the most that exist at a time
_PEAK = 64.0  # the largest gradient entering the LSTM is scaled to this, midway in float16's range


class LstmModel(NamedTuple):
    """What a workspace is built for, apart from the exact batch size and clip length."""

    inputs: int
    hidden: int
    layers: int
    mode: str
    learns: bool
    typical_batch: int
    classes: int = 0  # 0 for the gait feature
    classifier_mode: str = ""
    has_step_weights: bool = False

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the parameters, in the order of their flat gradients."""
        gates, shapes = 4 * self.hidden, list[tuple[int, ...]]()
        for layer in range(self.layers):
            shapes += [
                (gates, self.hidden if layer else self.inputs),
                (gates, self.hidden),
                (gates,),
                (gates,),
            ]
        return shapes + ([(self.classes, self.hidden), (self.classes,)] if self.classes else [])


def _views(flat: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


class LstmWorkspace(Workspace):
    def __init__(self, device: torch.device, model: LstmModel, clips: int, frames: int) -> None:
        super().__init__(device)
        # With a multiple of 16, Triton sees the same alignments at every batch size and clip length.
        self.model, self.clips, self.frames, self.batch = model, clips, frames, 16 * triton.cdiv(clips, 16)
        batch, hidden, dtype = self.batch, model.hidden, storage_dtype(model.mode)
        self.flat = self.empty(sum(math.prod(shape) for shape in model.shapes()))
        self.parameters = _views(self.flat, model.shapes())
        self.features = self.empty(clips, frames, model.inputs)
        self.lengths = self.empty(clips, dtype=torch.int64)
        self.has_full_lengths = False
        self.operands = self.empty(model.layers * 8 * hidden * (hidden + 1) - 4 * hidden**2, dtype=dtype)
        self.inputs = self.empty(frames * batch, model.inputs)
        self.projected = self.empty(frames * batch, 4 * hidden)
        self.hidden = self.empty(model.layers, (frames + 1) * batch, hidden, dtype=dtype)
        self.hidden[:, :batch].zero_()
        self.cells = self.empty(model.layers, frames * batch, hidden)
        self.means = self.empty(frames * batch, hidden)
        self.unit = self.empty()
        if model.classes:
            width = 16 * triton.cdiv(model.classes, 16)
            self.logits = self.empty(min(frames * batch, 16 * max(1, _BLOCK_LOGITS // width // 16)), width)
            self.labels = self.empty(clips, dtype=torch.int64)
            self.step_weights = self.empty(clips, frames) if model.has_step_weights else None
            self.coefficients, self.losses = self.empty(frames * batch), self.empty(frames * batch)
        if model.learns:
            self.gates = self.empty(model.layers, frames * batch, 4 * hidden, dtype=dtype)
            self.carries = self.empty(2, model.layers + 1, batch, hidden)
            self.mean_gradients = self.empty(frames * batch, hidden)
            if not model.classes:
                self.mean_gradients.zero_()
            self.input_gradients = self.empty(frames, batch, model.inputs)
            self.flat_gradients = self.empty(len(self.flat))
            self.gradients = _views(self.flat_gradients, model.shapes())
        loss = self._loss() if model.classes else []
        self.replay = Replay([*self._forward(), *loss, *(self._backward() if model.learns else [])])

    def launches(self) -> list[Step]:
        return list(self.replay.steps)

    def _waves(self, kernel: Any, columns: int, *buffers: Tensor | None) -> list[Step]:
        model, launches = self.model, list[Step]()
        shape = (model.typical_batch, model.hidden, model.layers, model.mode)
        tile = tiles.lstm(kernel is recurrence.backward_kernel, *shape, self.chosen_tiles)
        constants = {"LAYERS": model.layers, "HIDDEN": model.hidden, "DOT": model.mode, **tile.constants()}
        for wave in range(self.frames + model.layers - 1):
            first, last = max(0, wave - self.frames + 1), min(wave, model.layers - 1)
            grid = (tile.programs(self.batch, columns), last - first + 1)
            sizes = (wave, first, self.clips, self.batch, self.frames)
            launches.append(Launch(kernel, grid, self.operands, *buffers, *sizes, **constants))
        return launches

    def _forward(self) -> list[Step]:
        model, count = self.model, len(self.operands)
        recurrent = self.flat[self.parameters[0].numel() :]
        convert = Launch(
            recurrence.operands_kernel,
            (triton.cdiv(count, 2048),),
            *(recurrent, self.operands, count),
            DOT=model.mode,
            BLOCK=2048,
        )
        gather = Launch(
            recurrence.inputs_kernel,
            (len(self.inputs) // 16, triton.cdiv(model.inputs, 64)),
            *(self.features, self.lengths, self.inputs, self.clips, self.batch, self.frames),
            INPUTS=model.inputs,
            BLOCK=64,
        )
        project = matmul(self.inputs, self.parameters[0].T, self.projected, model.mode)
        waves = self._waves(
            recurrence.forward_kernel,
            4 * model.hidden,
            *(recurrent, self.projected, self.lengths, self.hidden, self.cells),
            *(self.gates if model.learns else None, self.means),
        )
        return [convert, gather, project, *waves]

    def _loss(self) -> list[Step]:
        model, mode, (weight, bias) = self.model, self.model.classifier_mode, self.parameters[-2:]
        launches: list[Step] = [
            Launch(
                coefficients_kernel,
                (1,),
                *(self.lengths, self.step_weights, self.coefficients, self.unit),
                *(self.clips, self.batch, self.frames),
                PEAK=_PEAK,
                BLOCK=1024,
            )
        ]
        for start in range(0, len(self.means), len(self.logits)):
            rows = slice(start, start + len(self.logits))
            means = self.means[rows]
            logits = self.logits[: len(means)]
            entropy = Launch(
                cross_entropy_kernel,
                (len(means),),
                *(
                    logits,
                    self.labels,
                    self.coefficients,
                    self.unit,
                    self.losses,
                    start,
                    self.clips,
                    self.batch,
                ),
                CLASSES=model.classes,
                WIDTH=logits.shape[1],
                BLOCK=min(2048, triton.next_power_of_2(logits.shape[1])),
            )
            launches += [matmul(means, weight.T, logits, mode, bias=bias), entropy]
            if model.learns:
                d_weight, d_bias = self.gradients[-2:]
                launches += [
                    matmul(logits, weight, self.mean_gradients[rows], mode),
                    matmul(
                        logits.T,
                        means,
                        d_weight,
                        mode,
                        row_sums=d_bias,
                        scale=self.unit,
                        accumulate=start > 0,
                    ),
                ]
        return launches

    def _linear_gradients(self, index: int, gates: Tensor, inputs: Tensor) -> Launch:
        """Of parameter `index` and its bias, and of the same two in as many further layers as `gates` has."""
        weight, hidden = self.gradients[index], self.model.hidden
        stack = weight.as_strided((len(gates), *weight.shape), (8 * hidden * (hidden + 1), *weight.stride()))
        return matmul(
            gates.mT, inputs, stack, self.model.mode, row_sums=self.gradients[index + 2], scale=self.unit
        )

    def _backward(self) -> list[Step]:
        model, gates, batch = self.model, self.gates, self.batch
        waves = self._waves(
            recurrence.backward_kernel,
            model.hidden,
            *(self.lengths, self.cells, gates, self.mean_gradients, self.carries),
        )
        launches: list[Step] = [
            *reversed(waves),
            matmul(
                gates[0], self.parameters[0], self.input_gradients.flatten(0, 1), model.mode, scale=self.unit
            ),
            self._linear_gradients(0, gates[:1], self.inputs),
            self._linear_gradients(1, gates, self.hidden[:, :-batch]),
        ]
        if model.layers > 1:
            launches.append(self._linear_gradients(4, gates[1:], self.hidden[:-1, batch:]))
        return launches

    def run(self, clips: Sequences, *classifier: Tensor) -> None:
        torch_private.copy_all(self.parameters, [*clips.weights, *classifier])
        self.features.copy_(clips.features)
        if clips.lengths is not None:
            self.lengths.copy_(clips.lengths)
        elif not self.has_full_lengths:
            self.lengths.fill_(self.frames)
        self.has_full_lengths = clips.lengths is None
        self.replay(self.may_capture)

    def last_step(self, buffer: Tensor) -> Tensor:
        return buffer[-self.batch :][: self.clips]

    def copy_gradients(self) -> Tensor:
        features = self.input_gradients[:, : self.clips].transpose(0, 1)
        return torch.cat([features.flatten(), self.flat_gradients])


def _workspace(clips: Sequences, learns: bool, identities: Identities | None = None) -> Any:
    (count, frames, inputs), device = clips.features.shape, clips.features.device
    mode = dot_mode(clips.dtype, "rnn", device)
    model = LstmModel(
        inputs, clips.weights[1].shape[1], len(clips.weights) // 4, mode, learns, typical_batch(count)
    )
    if identities is not None:
        model = model._replace(
            classes=len(identities.bias),
            classifier_mode=dot_mode(clips.dtype, "matmul", device),
            has_step_weights=identities.step_weights is not None,
        )
    return workspace(LstmWorkspace, device, model, count, frames)


@fallback.backed_by("lstm_identity_loss", fallback.identity_loss)
def identity_loss(clips: Sequences, identities: Identities, with_gradients: bool) -> tuple[Tensor, Tensor]:
    with _workspace(clips, with_gradients, identities) as space:
        space.labels.copy_(identities.labels)
        if identities.step_weights is not None:
            space.step_weights.copy_(identities.step_weights)
        space.run(clips, identities.weight, identities.bias)
        return space.losses.sum(), space.copy_gradients() if with_gradients else space.losses.new_empty(0)


@fallback.backed_by("lstm_gait_feature", fallback.gait_feature)
def gait_feature(clips: Sequences) -> Tensor:
    with _workspace(clips, learns=False) as space:
        space.run(clips)
        return space.last_step(space.means).clone()


@fallback.backed_by("lstm_gait_feature", fallback.gait_feature_backward)
def gait_feature_backward(clips: Sequences, grad: Tensor) -> Tensor:
    with _workspace(clips, learns=True) as space:
        torch.div(grad.abs().amax().clamp(min=1e-30), _PEAK, out=space.unit)
        torch.div(grad, space.unit, out=space.last_step(space.mean_gradients))
        space.run(clips)
        return space.copy_gradients()
