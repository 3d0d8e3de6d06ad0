"""`gaitfast demo`."""

from gaitfast.cli import options
from gaitfast.cli.console import progress_bars
from gaitfast.cli.evaluate import print_evaluations


def demo(
    seed: options.Seed = 0, device: options.Device = "auto", precision: options.Precision = "float32"
) -> None:
    """Run both methods from frames to results, on synthetic walkers. Needs no data and leaves no files."""
    from gaitfast.demo import run_demo

    with progress_bars() as progress:
        evaluations = run_demo(seed=seed, device=device, precision=precision, progress=progress)
    print_evaluations("Synthetic walkers who were not seen in training", evaluations)
