"""Prints figures as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gaitfast.cli.console import print_tables

if TYPE_CHECKING:
    from gaitfast.evaluation import Evaluation


def print_evaluations(title: str, evaluations: Sequence["Evaluation"]) -> None:
    """Rank-1 alone."""
    from gaitfast.evaluation.tables import summary_table

    print_tables([summary_table(title, evaluations)], [note for each in evaluations for note in each.notes])


def print_evaluation(evaluation: "Evaluation") -> None:
    """Every figure, with the summary last, where the eye lands."""
    from gaitfast.evaluation import tables

    shown = [tables.metrics_table(name, figure) for name, figure in evaluation.probe_sets.items()]
    shown += tables.view_matrices(evaluation) + tables.face_tables(evaluation)
    if evaluation.probe_sets:
        shown.append(tables.summary_table(f"Protocol {evaluation.protocol}", [evaluation]))
    print_tables(shown, evaluation.notes)
