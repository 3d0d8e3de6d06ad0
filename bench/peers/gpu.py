"""The peers that only a GPU has: CUDA graphs, streams, grouped convolutions and persistent cuDNN LSTMs."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.peers import langevin, lstm

Work = Callable[[], object]


def graphed(work: Work) -> Work:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    graph.work = work  # type: ignore[attr-defined]  # owns the tensors that the graph reads
    return graph.replay


def _grouped(generators: list[nn.Sequential]) -> nn.Sequential:
    """All views as one network, whose output has every view's channels."""
    layers, views = list[nn.Module](), len(generators)
    for index, siblings in enumerate(zip(*generators, strict=True)):
        layer = siblings[0]
        if isinstance(layer, nn.ConvTranspose2d):
            groups = views if index else 1
            shape = (groups * layer.in_channels, views * layer.out_channels, 4, layer.stride, layer.padding)
            layer = nn.ConvTranspose2d(*shape, groups=groups)
            layer.weight.data = torch.cat([sibling.weight for sibling in siblings], 0 if index else 1)
            layer.bias.data = torch.cat([sibling.bias for sibling in siblings])
        layers.append(layer)
    return nn.Sequential(*layers)


def graphed_chain(
    problem: langevin.Problem, steps: int, dtype: torch.dtype, *, grouped: bool, compiled: bool
) -> Work:
    """One step as a CUDA graph, channels-last, with frozen weights already in `dtype`.

    Unless the views are grouped, each has its own stream, so that their small kernels overlap.
    """
    generators, targets = problem.generators, list(problem.targets)
    if grouped:
        generators, targets = [_grouped(generators)], [torch.cat(targets, 1)]
    layout = torch.channels_last
    generators = [copy.deepcopy(g).requires_grad_(False).to(dtype, memory_format=layout) for g in generators]
    targets = [target.contiguous(memory_format=layout) for target in targets]
    energy = langevin.view_energies(compiled)
    z, streams = problem.z.clone(), [torch.cuda.Stream() for _ in generators]

    def step() -> None:
        main, gradients = torch.cuda.current_stream(), []
        for generator, target, stream in zip(generators, targets, streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                latent = z.to(dtype).detach().requires_grad_()
                gradients += torch.autograd.grad(energy(generator, latent, target), latent)
        for stream in streams:
            main.wait_stream(stream)
        z.sub_(z + torch.stack(gradients).sum(0), alpha=langevin.STEP_SIZE**2 / 2)
        z.add_(torch.randn_like(z), alpha=langevin.STEP_SIZE)

    replay = graphed(step)

    def run() -> Tensor:
        z.copy_(problem.z)
        for _ in range(steps):
            replay()
        return z

    return run


def persistent_cudnn_step(problem: lstm.Problem) -> Work:
    """The loss on a stack of single-layer float16 LSTMs, which PyTorch gives cuDNN's persistent kernel."""
    source = problem.lstm
    widths = [source.input_size] + [source.hidden_size] * (source.num_layers - 1)
    stack = nn.ModuleList(nn.LSTM(width, source.hidden_size) for width in widths).to("cuda", torch.float16)
    head = torch.compile(lstm.weighted_cross_entropy, dynamic=False)

    def loss(features: Tensor, layers: nn.ModuleList, classifier: nn.Linear, labels: Tensor) -> Tensor:
        states = features.transpose(0, 1).half()
        for layer in layers:
            states = layer(states)[0]
        return head(states.transpose(0, 1), classifier, labels)

    return lstm.training_step(loss, problem._replace(lstm=stack), torch.float16)
