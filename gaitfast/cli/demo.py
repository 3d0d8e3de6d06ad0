"""`gaitfast demo`."""

from gaitfast.cli import options
from gaitfast.cli.console import print_tables, progress_bars
from gaitfast.cli.evaluate import print_evaluations
from gaitfast.core.tables import Table


def demo(
    seed: options.Seed = 0, device: options.Device = "auto", precision: options.Precision = "float32"
) -> None:
    """Train and test both methods, and name people in videos, all synthetic. Leaves no files."""
    from gaitfast.demo import run_demo, run_video_demo

    with progress_bars() as progress:
        evaluations = run_demo(seed=seed, device=device, precision=precision, progress=progress)
    print_evaluations("Synthetic walkers who were not seen in training", evaluations)
    rows = [
        [person, answer.verdict, *(f"{match.score:.3f} {match.name}" for match in answer.matches[:1])]
        for person, answers in run_video_demo(seed=seed, device=device).items()
        for answer in answers
        if not answer.problem
    ]
    title = "Rendered videos, named by the bundled model"
    print_tables([Table(title, ["Video of", "Answer", "Best match"], rows, labels=3)])
