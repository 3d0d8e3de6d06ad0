"""The list of ops with a test problem for each, and the trial of an op against its reference.

`gaitfast info`, `gaitfast selftest` and a GPU's first use of an op all read this list. Trials run in a
process of their own (see worker.py), so they are free to change random state and global switches.
"""

import contextlib
import copy
import importlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.ops import backend, crop, reference, torch_private
from gaitfast.ops.verdicts import verdicts
from gaitfast.ops.worker import Finding, Inconclusive, finding_of

# Ten or more times what rounding gives, and far below what a wrong index or sign does.
TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2}
_FRAMES = 12
_REPEATS = {"cuda": 15, "cpu": 3}
_CLEAR_GAIN = 0.98  # a tile must beat the one before by more than the clock's noise
clock = time.perf_counter


def tolerance(precision: str) -> float:
    return TOLERANCES[precision.split()[0]]


@contextlib.contextmanager
def computing_in(precision: str, device_type: str) -> Iterator[None]:
    """Sets autocast and the TF32 switches for a precision as `backend.precision` names it."""
    before = {layer: torch_private.fp32_precision(layer) for layer in backend.TF32_LAYERS}
    half = {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(precision)
    try:
        for layer in before:
            torch_private.set_fp32_precision(layer, "tf32" if layer in precision else "ieee")
        with torch.autocast(device_type, half, enabled=half is not None):
            yield
    finally:
        for layer, setting in before.items():
            torch_private.set_fp32_precision(layer, setting)


class Problem(NamedTuple):
    arguments: list[Any]
    options: dict[str, Any]
    origin: Tensor | None = None  # errors are relative to the result's distance from this


def _learned(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def _generator(widths: Sequence[int], slope: float, has_norms: bool) -> nn.Sequential:
    """Its weights keep the activations' scale, so that every layer matters to the result."""
    layers = list[nn.Module]()
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        if index:
            layers.append(nn.LeakyReLU(slope))
        if index and has_norms:
            layers.append(norm := nn.BatchNorm2d(inputs))
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.uniform_(norm.bias, -0.3, 0.3)
        layers.append(conv := nn.ConvTranspose2d(inputs, outputs, 4, 2 if index else 1, 1 if index else 0))
        nn.init.normal_(conv.weight, 0, ((4 if index else 1) * inputs) ** -0.5)
    return nn.Sequential(*layers, nn.Tanh() if has_norms else nn.Sigmoid()).eval().requires_grad_(False)


def _chains(batch: int, precision: str, views: int, *widths: int) -> Iterator[Problem]:
    # Near 1, so that the few gates that rounding flips stay within the tolerance, but wrong gates don't.
    slope = max(0.8, 1 - 10 * tolerance(precision))
    targets, z = torch.rand(views, batch, widths[-1], *[1 << len(widths)] * 2), torch.randn(batch, widths[0])
    sigma = 0.1 * (1 + math.sqrt(targets.numel() / z.numel()))  # keeps the chains stable at any size
    for is_full in (False, True):
        generators = nn.ModuleList(_generator(widths, slope, is_full) for _ in range(views))
        mask = torch.rand_like(targets).sub(0.2).relu() if is_full else None
        options = {"steps": 5, "sigma": sigma, "noise": 0.2, "seed": torch.randint(2**62, ()), "mask": mask}
        yield Problem([z, generators, targets], options, origin=z)


def _clips(batch: int, _: str, inputs: int, hidden: int, layers: int, classes: int) -> Iterator[Problem]:
    for learns in (True, False):
        lstm = nn.LSTM(inputs, hidden, layers, batch_first=True).requires_grad_(learns)
        for name, weight in lstm.named_parameters():
            if name.startswith("weight_ih"):  # large enough to carry gradients through many layers
                nn.init.normal_(weight, 0, 2 / math.sqrt(weight.shape[1]))
        arguments = [torch.randn(batch, _FRAMES, inputs, requires_grad=learns), lstm]
        options = {"lengths": torch.randint(1, _FRAMES + 1, (batch,))} if learns else {}
        if classes:
            arguments += [nn.Linear(hidden, classes).requires_grad_(learns), torch.randint(classes, (batch,))]
            options |= {} if learns else {"step_weights": torch.rand(batch, _FRAMES)}
        yield Problem(arguments, options)


def _scenes(batch: int, _: str, channels: int) -> Iterator[Problem]:
    frames = torch.randint(256, (batch, 120, 161, channels), dtype=torch.uint8)
    masks = torch.rand(frames.shape[:3])
    boxes = torch.tensor([-10, -20, 70, 60]) + 80 * torch.rand(batch, 4)  # some cross the frame's edges
    for kind in (masks, masks.half(), masks.bfloat16(), masks.double(), (masks * 256).byte(), masks > 0.5):
        indices = None if kind is masks else torch.randint(batch, (batch,))
        yield Problem([frames, kind, boxes], {"frame_indices": indices})


def _images_down(batch: int, _: str, inputs: int, outputs: int) -> Iterator[Problem]:
    yield Problem([_learned(batch, inputs, 32, 16), _learned(outputs, inputs, 4, 4), _learned(outputs)], {})


def _images_up(batch: int, _: str, inputs: int, outputs: int) -> Iterator[Problem]:
    yield Problem([_learned(batch, inputs, 16, 8), _learned(inputs, outputs, 4, 4), _learned(outputs)], {})


def _maps(batch: int, _: str, channels: int, *bins: int) -> Iterator[Problem]:
    for lengths in (None, torch.randint(1, 9, (batch,))):
        yield Problem([_learned(batch, channels, 8, 16, 11), *([bins] if bins else [])], {"lengths": lengths})


class OpEntry(NamedTuple):
    """An op that has this name in both `gaitfast.ops` and `gaitfast.ops.reference`."""

    problems: Callable[..., Iterator[Problem]]  # of (batch, precision, *sizes); the first one is timed
    sizes: tuple[int, ...]  # the self-test's
    on_gpu: str  # "triton", "cuda", "cudnn" or "reference"
    has_products: bool = True  # without them, it computes in float32 whatever the precision


OPS = {
    "langevin": OpEntry(_chains, (2, 100, 256, 128, 64, 1), "triton"),
    "lstm_identity_loss": OpEntry(_clips, (32, 256, 3, 74), "triton"),
    "lstm_gait_feature": OpEntry(_clips, (32, 256, 3, 0), "triton"),
    "soft_mask_crop": OpEntry(_scenes, (3,), "cuda", has_products=False),
    "conv_down": OpEntry(_images_down, (64, 128), "cudnn"),
    "conv_up": OpEntry(_images_up, (128, 64), "cudnn"),
    "pool_time": OpEntry(_maps, (64,), "reference", has_products=False),
    "pool_strips": OpEntry(_maps, (64, 1, 4, 16), "reference", has_products=False),
}


def backend_of(op: str, device: torch.device) -> str:
    """The back end that has `op`'s kernel for this device, whatever trials have found."""
    name, entry = backend.select(device), OPS[op]
    if entry.on_gpu == "cuda":
        return crop.backend_name(device)
    if entry.on_gpu != "triton" and (device.type == "cuda" or name == "triton"):
        return entry.on_gpu
    return "reference" if entry.has_products and backend.prefers_reference(device, batch=1) else name


class _Run:
    """Calls a function on a copy of a problem, and gives its result and all gradients."""

    def __init__(self, function: Any, problem: Problem, device: torch.device, is_exact: bool = False) -> None:
        self.function, self.leaves = function, list[Tensor]()

        def place(thing: Any) -> Any:
            if not isinstance(thing, Tensor | nn.Module):
                return thing
            is_float = isinstance(thing, nn.Module) or thing.is_floating_point()
            thing = copy.deepcopy(thing).to(device, torch.float64 if is_exact and is_float else None)
            tensors = thing.parameters() if isinstance(thing, nn.Module) else [thing]
            self.leaves += [tensor for tensor in tensors if tensor.requires_grad]
            return thing

        self.arguments = [place(argument) for argument in problem.arguments]
        self.options = {name: place(value) for name, value in problem.options.items()}
        if is_exact and function is reference.soft_mask_crop:  # its frames are integers
            self.options["dtype"] = torch.float64

    def __call__(self) -> list[Tensor]:
        result = self.function(*self.arguments, **self.options)
        gradients = torch.autograd.grad(result, self.leaves, result.detach()) if self.leaves else ()
        return [result.detach(), *gradients]


def seconds(run: Callable[[], object], device: torch.device) -> float:
    """The shortest of several calls."""
    times = []
    for _ in range(_REPEATS[device.type]):
        start = clock()
        run()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(clock() - start)
    return min(times)


def relative_error(results: list[Tensor], expected: list[Tensor], origin: Tensor | float = 0) -> float:
    """The worst of a result, measured from `origin`, and of the gradients that follow it in the lists."""
    norms = [(expected[0] - origin).norm().item(), *(gradient.norm().item() for gradient in expected[1:])]
    # A gradient that all but cancels is held to the scale of the others.
    floor = max(1e-3 * max(norms[1:], default=0), 1e-30)
    scales = [max(norms[0], 1e-30), *(max(norm, floor) for norm in norms[1:])]
    triples = zip(results, expected, scales, strict=True)
    errors = [(got - want).norm().item() / scale for got, want, scale in triples]
    return math.inf if math.isnan(sum(errors)) else max(errors)


def judge(error: float, limit: float, *times: float, tiles: dict[str, str] | None = None) -> Finding:
    if math.isinf(error):
        return Finding(failure="its result isn't finite")
    failure = f"its result is off by {error:.1e}, over the limit of {limit:.0e}" if error > limit else ""
    return Finding(error, times[0], times[1], dict(tiles or {}), failure)


class _Comparison:
    """An op on one problem, beside the reference in float64."""

    def __init__(self, op: str, problem: Problem, device: torch.device) -> None:
        self.ours = _Run(getattr(ops, op), problem, device)
        with torch.autocast(device.type, enabled=False):
            self.expected = _Run(getattr(reference, op), problem, device, is_exact=True)()
        self.origin = 0.0 if problem.origin is None else problem.origin.to(device)

    def error(self) -> float:
        return relative_error(self.ours(), self.expected, self.origin)


def _error(first: _Comparison, second: _Comparison) -> float:
    """On a GPU a new size launches its kernels, then captures a graph and replays it, here on other data."""
    return max(first.error(), second.error(), first.error())


def _choose_tiles(pair: tuple[_Comparison, _Comparison], device: torch.device, limit: float) -> None:
    """Gives each layer that has no tile yet the one with which the op is right and fastest."""
    tiles, chosen = importlib.import_module("gaitfast.kernels.tiles"), verdicts(device).tiles

    def seconds_with(choices: dict[str, str]) -> float:
        chosen.update(choices)
        ops.release_memory()
        try:
            return seconds(pair[0].ours, device) if _error(*pair) <= limit else math.inf
        except Exception as error:  # such as too little shared memory
            if not finding_of(error).is_lasting:
                raise
            return math.inf

    tiles.offered.clear()
    shortest = seconds_with({})
    candidates = {layer: names for layer, names in tiles.offered.items() if layer not in chosen}
    best = {layer: names[0] for layer, names in candidates.items()}
    # All layers at once first, so that their kernels compile in parallel.
    for rank in range(1, max(map(len, candidates.values()), default=0)):
        seconds_with({layer: names[min(rank, len(names) - 1)] for layer, names in candidates.items()})
    for layer, names in candidates.items():
        for name in names[1:]:
            if (taken := seconds_with(best | {layer: name})) < _CLEAR_GAIN * shortest:
                shortest, best[layer] = taken, name
    chosen.update(best)


def trial(
    op: str, device_name: str, precision: str, sizes: Sequence[int], batch: int, tiles: dict[str, str] | None
) -> Finding:
    """Checks an op against float64 and times it against PyTorch.

    `tiles` are those chosen so far, and the trial chooses the rest. With None it chooses none.
    """
    device = torch.device(device_name)
    limit = tolerance(precision if OPS[op].has_products else "float32")
    torch.manual_seed(0)
    with computing_in(precision, device.type):
        try:
            first, second = (list(OPS[op].problems(batch, precision, *sizes)) for _ in range(2))
            pairs = [
                (_Comparison(op, one, device), _Comparison(op, other, device))
                for one, other in zip(first, second, strict=True)
            ]
            pytorch_seconds = seconds(_Run(getattr(reference, op), first[0], device), device)
        except Exception as error:
            raise Inconclusive(f"the reference raised {type(error).__name__}: {error}") from error

        chooses = tiles is not None and OPS[op].on_gpu == "triton"
        if chooses:
            verdicts(device).tiles.update(tiles or {})
            _choose_tiles(pairs[0], device, limit)
        ops.release_memory()
        worst = max(_error(*pair) for pair in pairs)
        times = seconds(pairs[0][0].ours, device), pytorch_seconds
    return judge(worst, limit, *times, tiles=verdicts(device).tiles if chooses else None)
