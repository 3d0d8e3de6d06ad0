"""GaitNet's LSTM: the incremental identity loss and the gait feature.

Neither op keeps activations between its directions. The loss is a scalar, so its kernel forms the gradients
along with it, and backward only scales them. The feature's backward runs the recurrence again.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaitfast.ops import backend, reference, torch_private
from gaitfast.ops.checks import FLOATS, INTEGERS, activation_dtypes, check_range, check_tensor, is_plain
from gaitfast.ops.reference.lstm import Unrolled
from gaitfast.ops.registry import register


class Sequences(NamedTuple):
    """A batch and its LSTM, as a back end receives them: checked and not empty, but with any strides.

    Back ends return gradients as one flat tensor: of the features, each of `weights`, then the classifier's
    weight and bias.
    """

    features: Tensor  # float32 [B, T, D]
    weights: list[Tensor]  # weight_ih, weight_hh, bias_ih and bias_hh of each layer
    lengths: Tensor | None  # int64 [B]
    dtype: torch.dtype  # of the matrix products' operands
    dropout: Tensor | None = None  # [layers − 1, T, B, hidden], factors of the later layers' inputs; CPU only


class Identities(NamedTuple):
    """What the loss holds the clips against."""

    weight: Tensor  # [classes, hidden]
    bias: Tensor  # [classes]
    labels: Tensor  # int64 [B]
    step_weights: Tensor | None  # float32 [B, T]; None for t²


def _empty_gradients(inputs: list[Tensor]) -> Tensor:
    return inputs[0].new_empty(sum(tensor.numel() for tensor in inputs))


def _split_gradients(flat: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    parts = flat.split_with_sizes([tensor.numel() for tensor in inputs])
    return [part if x.dim() == 1 else part.view_as(x) for part, x in zip(parts, inputs, strict=True)]


def _checked(args: Sequence[Any]) -> Sequences:
    clips = Sequences(*args)
    check_range("lengths", clips.lengths, 1, clips.features.shape[1])
    return clips


def _checked_for_loss(args: Sequence[Any]) -> tuple[Sequences, Identities]:
    identities = Identities(*args[-4:])
    check_range("labels", identities.labels, 0, len(identities.bias) - 1)
    return _checked(args[:-4]), identities


def _launcher(clips: Sequences) -> Any:
    return backend.launcher("lstm", clips.features.device)


def _loss_kernel(with_gradients: bool, *args: Any) -> tuple[Tensor, Tensor]:
    clips, identities = _checked_for_loss(args)
    return _launcher(clips).identity_loss(clips, identities, with_gradients)


def _loss_fake(
    with_gradients: bool, features: Tensor, weights: list[Tensor], *rest: Any
) -> tuple[Tensor, Tensor]:
    inputs = [features, *weights, *rest[-4:-2]]
    return features.new_empty(()), _empty_gradients(inputs) if with_gradients else features.new_empty(0)


def _loss_reference(_: bool, *args: Any) -> Tensor:
    clips, (weight, bias, labels, step_weights) = _checked_for_loss(args)
    return reference.lstm_identity_loss(
        clips.features,
        Unrolled(clips.weights, clips.dropout),
        lambda means: nn.functional.linear(means, weight, bias),
        labels,
        lengths=clips.lengths,
        step_weights=step_weights,
    )


def _scale(gradients: Tensor, factor: Tensor) -> Tensor:
    """On a CPU, page faults make a copy cost a third of a small batch's step. Most calls need none."""
    is_concrete = not torch.compiler.is_compiling() and type(factor) is Tensor and factor.is_cpu
    is_unchanged = is_concrete and torch_private.is_last_backward() and factor.item() == 1
    return gradients if is_unchanged else gradients * factor


def _loss_backward(
    grad: Tensor, needs: list[Any], _: bool, features: Tensor, weights: list[Tensor], *rest: Any
) -> tuple[Any, ...]:
    *constants, weight, bias, _, _, flat = rest
    features, *weights, weight, bias = _split_gradients(
        _scale(flat, grad), [features, *weights, weight, bias]
    )
    return None, features, weights, *[None] * len(constants), weight, bias


def _feature_kernel(*args: Any) -> Tensor:
    clips = _checked(args)
    return _launcher(clips).gait_feature(clips)


def _feature_reference(*args: Any) -> Tensor:
    clips = _checked(args)
    return reference.lstm_gait_feature(
        clips.features, Unrolled(clips.weights, clips.dropout), lengths=clips.lengths
    )


def _feature_backward_kernel(grad: Tensor, *args: Any) -> Tensor:
    clips = _checked(args)
    return _launcher(clips).gait_feature_backward(clips, grad)


def _feature_backward(
    grad: Tensor, needs: list[Any], features: Tensor, weights: list[Tensor], *rest: Any
) -> tuple[Tensor, list[Tensor]]:
    flat = _feature_backward_op(grad, features, weights, *rest)
    features, *weights = _split_gradients(flat, [features, *weights])
    return features, weights


_CLIPS = "Tensor features, Tensor[] weights, Tensor? lengths, ScalarType dtype, Tensor? dropout"
_loss_op = register(
    f"lstm_identity_loss(bool with_gradients, {_CLIPS}, Tensor weight, Tensor bias, Tensor labels, "
    "Tensor? step_weights) -> (Tensor, Tensor)",
    _loss_kernel,
    _loss_fake,
    reference=_loss_reference,
    backward=_loss_backward,
    replays_graphs=True,
)
_feature_op = register(
    f"lstm_gait_feature({_CLIPS}) -> Tensor",
    _feature_kernel,
    lambda features, weights, *_: features.new_empty(features.shape[0], weights[1].shape[1]),
    reference=_feature_reference,
    backward=_feature_backward,
    replays_graphs=True,
)
_feature_backward_op = register(
    f"lstm_gait_feature_backward(Tensor grad, {_CLIPS}) -> Tensor",
    _feature_backward_kernel,
    lambda grad, features, weights, *_: _empty_gradients([features, *weights]),
    replays_graphs=True,
)


def _check_clips(features: Tensor, lstm: nn.LSTM, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The features as float32 [B, T, D], and the lengths as int64 beside them."""
    if not isinstance(lstm, nn.LSTM):
        raise TypeError(f"lstm must be an nn.LSTM, not {type(lstm).__name__}")
    axes = ("B", "T") if lstm.batch_first else ("T", "B")
    check_tensor("features", features, (*axes, lstm.input_size), activation_dtypes(features))
    if features.numel() == 0:
        raise ValueError(f"features must hold at least one clip and one frame, but is {list(features.shape)}")
    features = (features if lstm.batch_first else features.transpose(0, 1)).float()
    if lengths is not None:
        check_tensor("lengths", lengths, [features.shape[0]], INTEGERS)
        lengths = lengths.to(features.device, torch.int64)
    return features, lengths


def _lstm_obstacle(lstm: nn.LSTM) -> str | None:
    if not is_plain(lstm, nn.LSTM):
        return "an LSTM that is subclassed or has hooks or parametrisations"
    if lstm.proj_size:
        return "an LSTM with projections"
    if lstm.bidirectional:
        return "a bidirectional LSTM"
    return None


def _drops(lstm: nn.LSTM) -> bool:
    return bool(lstm.dropout) and lstm.training and lstm.num_layers > 1


def _draw_dropout(features: Tensor, lstm: nn.LSTM) -> Tensor:
    """Layer by layer and step by step as nn.LSTM does, so that a seed gives both the same masks."""
    (batch, frames, _), kept = features.shape, 1 - lstm.dropout
    factors = features.new_empty(lstm.num_layers - 1, frames, batch, lstm.hidden_size)
    if not kept:
        return factors.zero_()
    for layer in range(lstm.num_layers - 1):
        factors[layer].bernoulli_(kept)
    return factors.div_(kept)


def _takes_reference(op: str, features: Tensor, lstm: nn.LSTM, classes: int, obstacle: str | None) -> bool:
    if obstacle:
        warnings.warn(f"gaitfast can't fuse {obstacle}, so it runs through the reference", stacklevel=3)
        return True
    if _drops(lstm) and backend.select(features.device) == "triton":
        return True
    sizes = (features.shape[1], lstm.input_size, lstm.hidden_size, lstm.num_layers, classes)
    return backend.prefers_reference(features.device, features.shape[0], op, sizes)


def _parameter(name: str, tensor: Tensor | None, shape: tuple[int, ...], features: Tensor) -> Tensor:
    """Zeros stand in for a bias that the module lacks."""
    if tensor is None:
        return features.new_zeros(shape)
    if tensor.shape != shape or tensor.dtype != torch.float32 or tensor.device != features.device:
        check_tensor(name, tensor, shape, [torch.float32], features.device)
    return tensor


def _read_clips(features: Tensor, lstm: nn.LSTM, lengths: Tensor | None) -> Sequences:
    weights, hidden = [], lstm.hidden_size
    for layer in range(lstm.num_layers):
        inputs = hidden if layer else lstm.input_size
        for kind, columns in (
            ("weight_ih", (inputs,)),
            ("weight_hh", (hidden,)),
            ("bias_ih", ()),
            ("bias_hh", ()),
        ):
            name = f"{kind}_l{layer}"
            tensor = getattr(lstm, name) if columns or lstm.bias else None
            weights.append(_parameter(f"lstm.{name}", tensor, (4 * hidden, *columns), features))
    dropout = _draw_dropout(features, lstm) if _drops(lstm) else None
    return Sequences(features, weights, lengths, backend.operand_dtype(features.device), dropout)


def lstm_gait_feature(features: Tensor, lstm: nn.LSTM, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of the LSTM's outputs over each clip, float32 [B, hidden] (GaitNet eq. 7).

    Args:
        features: float32 [B, T, D], or [T, B, D] if the LSTM isn't `batch_first`.
        lstm: any `nn.LSTM`. One that is bidirectional, or has projections or hooks, runs in PyTorch, with a
            warning.
        lengths: integers [B] from 1 to T. Later frames are ignored, even if they are NaN.
    """
    clips, lengths = _check_clips(features, lstm, lengths)
    if _takes_reference("lstm_gait_feature", clips, lstm, 0, _lstm_obstacle(lstm)):
        check_range("lengths", lengths, 1, clips.shape[1])
        return reference.lstm_gait_feature(features, lstm, lengths=lengths)
    return _feature_op(*_read_clips(clips, lstm, lengths))


def lstm_identity_loss(
    features: Tensor,
    lstm: nn.LSTM,
    classifier: nn.Linear,
    labels: Tensor,
    *,
    lengths: Tensor | None = None,
    step_weights: Tensor | None = None,
) -> Tensor:
    """The incremental identity loss (GaitNet eq. 9), averaged over the clips.

    At each step the running mean of the LSTM's outputs is classified. A clip's weighted cross-entropies are
    summed and divided by its length.

    Args:
        features: float32 [B, T, D], or [T, B, D] if the LSTM isn't `batch_first`.
        lstm: an `nn.LSTM` that isn't bidirectional. One with projections or hooks runs in PyTorch, with a
            warning.
        classifier: from the LSTM's outputs to the classes' logits.
        labels: integers [B] from 0 to the classifier's last class.
        lengths: integers [B] from 1 to T. Later frames are ignored, even if they are NaN.
        step_weights: [T] or [B, T]; by default t², with t from 1.
    """
    clips, lengths = _check_clips(features, lstm, lengths)
    batch, frames, _ = clips.shape
    if lstm.bidirectional:
        raise ValueError("lstm must not be bidirectional: the loss at step t may see only the first t frames")
    if not isinstance(classifier, nn.Linear):
        raise TypeError(f"classifier must be an nn.Linear, not {type(classifier).__name__}")
    classes, hidden = classifier.out_features, lstm.proj_size or lstm.hidden_size
    if classifier.in_features != hidden:
        raise ValueError(f"classifier takes {classifier.in_features} features, but lstm gives {hidden}")
    check_tensor("labels", labels, [batch], INTEGERS)
    labels = labels.to(clips.device, torch.int64)
    if step_weights is not None:
        shape = (batch, frames) if isinstance(step_weights, Tensor) and step_weights.dim() > 1 else (frames,)
        check_tensor("step_weights", step_weights, shape, (*FLOATS, *INTEGERS, torch.bool))
        step_weights = step_weights.to(clips.device, torch.float32).expand(batch, frames)

    obstacle = _lstm_obstacle(lstm)
    if not is_plain(classifier, nn.Linear):
        obstacle = "a classifier that is subclassed or has hooks or parametrisations"
    if _takes_reference("lstm_identity_loss", clips, lstm, classes, obstacle):
        check_range("lengths", lengths, 1, frames)
        check_range("labels", labels, 0, classes - 1)
        return reference.lstm_identity_loss(
            features, lstm, classifier, labels, lengths=lengths, step_weights=step_weights
        )

    read = _read_clips(clips, lstm, lengths)
    weight = _parameter("classifier.weight", classifier.weight, (classes, hidden), clips)
    bias = _parameter("classifier.bias", classifier.bias, (classes,), clips)
    inputs = [clips, weight, bias, *read.weights, *([] if step_weights is None else [step_weights])]
    learns = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    return _loss_op(learns, *read, weight, bias, labels, step_weights)[0]


class LstmIdentityLoss(nn.Module):
    """`lstm_identity_loss` as a module.

    DistributedDataParallel averages gradients only for what is computed inside the module that it wraps.
    """

    def __init__(self, lstm: nn.LSTM, classifier: nn.Linear) -> None:
        super().__init__()
        self.lstm = lstm
        self.classifier = classifier

    def forward(
        self,
        features: Tensor,
        labels: Tensor,
        lengths: Tensor | None = None,
        step_weights: Tensor | None = None,
    ) -> Tensor:
        return lstm_identity_loss(
            features, self.lstm, self.classifier, labels, lengths=lengths, step_weights=step_weights
        )
