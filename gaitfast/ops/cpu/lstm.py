"""Launches the LSTM's C++ kernel."""

import itertools

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.lstm import Identities, Sequences
from gaitfast.ops.native import native


def _run(clips: Sequences, classifier: list[Tensor], with_gradients: bool, **others: Tensor | None) -> Tensor:
    """Returns the flat gradients. Outputs among `others` must be contiguous, so that they aren't copied."""
    values = [tensor.contiguous() for tensor in (clips.features, *clips.weights, *classifier)]
    others |= {"lengths": clips.lengths, "dropout": clips.dropout}
    arrays = {name: tensor.contiguous() for name, tensor in others.items() if tensor is not None}
    *starts, total = itertools.accumulate([tensor.numel() for tensor in values if with_gradients], initial=0)
    gradients = clips.features.new_empty(total)
    first = gradients.data_ptr()
    classes = classifier[0].shape[0] if classifier else 0
    native.lstm(
        backend.cpu_runtime(),
        (*clips.features.shape, clips.weights[1].shape[1], len(clips.weights) // 4, classes),
        clips.dtype == torch.bfloat16,
        [tensor.data_ptr() for tensor in values],
        [first + start * torch.float32.itemsize for start in starts],
        **{name: tensor.data_ptr() for name, tensor in arrays.items()},
    )
    return gradients


def identity_loss(clips: Sequences, identities: Identities, with_gradients: bool) -> tuple[Tensor, Tensor]:
    weight, bias, labels, step_weights = identities
    loss = clips.features.new_empty(())
    return loss, _run(
        clips, [weight, bias], with_gradients, labels=labels, step_weights=step_weights, loss=loss
    )


def gait_feature(clips: Sequences) -> Tensor:
    feature = clips.features.new_empty(clips.features.shape[0], clips.weights[1].shape[1])
    _run(clips, [], False, feature=feature)
    return feature


def gait_feature_backward(clips: Sequences, grad: Tensor) -> Tensor:
    return _run(clips, [], True, feature_gradient=grad)
