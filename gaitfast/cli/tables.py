"""Accuracy as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gaitfast.cli.console import results

if TYPE_CHECKING:
    from gaitfast.evaluation import Evaluation


def print_evaluations(title: str, evaluations: Sequence["Evaluation"]) -> None:
    from rich import box
    from rich.table import Column, Table

    figures = ("Rank-1", "Chance", "Probes", "Gallery\nsubjects", "Gallery\nwalks")
    columns = (Column(header, justify="right") for header in figures)
    table = Table("Method", "Probe set", *columns, title=title, box=box.SIMPLE_HEAD, collapse_padding=True)
    for evaluation in evaluations:
        for method, rank1 in {evaluation.method: evaluation.rank1, **evaluation.parts}.items():
            for name, figure in evaluation.probe_sets.items():
                table.add_row(
                    method if method == evaluation.method else f"  by {method}",
                    name,
                    f"{rank1[name]:.1f}%",
                    f"{figure.chance:.1f}%",
                    str(figure.probes),
                    f"{round(figure.gallery_subjects, 1):g}",
                    f"{round(figure.gallery_walks, 1):g}",
                )
    results.print(table)
    for note in dict.fromkeys(note for evaluation in evaluations for note in evaluation.notes):
        results.print(note, soft_wrap=True)
