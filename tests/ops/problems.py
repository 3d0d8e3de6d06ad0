"""Small random problems, and the measure of error that the op tests share."""

import copy
from itertools import pairwise

import torch
from torch import nn


def relative_error(value, expected):
    value, expected = value.detach().cpu().double(), expected.detach().cpu().double()
    assert value.shape == expected.shape
    return ((value - expected).norm() / expected.norm().clamp(min=1e-300)).item()


def in_float64(*things):
    """Copies on the CPU, for the reference."""

    def convert(thing):
        if isinstance(thing, list):
            return [convert(part) for part in thing]
        if isinstance(thing, nn.Module):
            return copy.deepcopy(thing).cpu().double()
        if isinstance(thing, torch.Tensor):
            return thing.detach().cpu().double() if thing.is_floating_point() else thing.cpu()
        return thing

    return [convert(thing) for thing in things]


def batch_norm(width):
    norm = nn.BatchNorm2d(width).eval()
    norm.running_mean.normal_(0, 0.3)
    norm.running_var.uniform_(0.5, 2)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias, 0, 0.3)
    return norm


def generator(widths, between=lambda width: [nn.ReLU()], last=nn.Sigmoid, bias=True):
    """Weights keep the activations' scale, so that every layer matters to the result."""
    modules = []
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        conv = nn.ConvTranspose2d(inputs, outputs, 4, *((2, 1) if index else (1, 0)), bias=bias)
        nn.init.normal_(conv.weight, 0, ((4 if index else 1) * inputs) ** -0.5)
        modules += [*(between(inputs) if index else []), conv]
    return nn.Sequential(*modules, *([last()] if last else []))


def chains(generators, count, device="cpu"):
    """z, the generators and their targets."""
    z = torch.randn(count, generators[0][0].in_channels)
    with torch.no_grad():
        shape = generators[0](z[:, :, None, None]).shape
    targets = torch.rand(len(generators), *shape)
    return z.to(device), [module.to(device) for module in generators], targets.to(device)


def clips(count, frames, inputs, hidden, layers, classes, device="cpu", **options):
    """Features, LSTM, classifier and labels."""
    options = {"batch_first": True, **options}
    lstm = nn.LSTM(inputs, hidden, layers, **options).to(device)
    classifier = nn.Linear(options.get("proj_size") or hidden, classes).to(device)
    features = torch.randn(*((count, frames) if lstm.batch_first else (frames, count)), inputs).to(device)
    return features.requires_grad_(), lstm, classifier, torch.randint(classes, (count,)).to(device)
