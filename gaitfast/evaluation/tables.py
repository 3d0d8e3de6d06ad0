"""Figures laid out as tables of text, for the terminal, the report and CSV files."""

from collections.abc import Sequence
from statistics import fmean

from gaitfast.core.tables import BLANK, Table
from gaitfast.evaluation.comparing import Comparison
from gaitfast.evaluation.intervals import Estimate
from gaitfast.evaluation.metrics import Figure
from gaitfast.evaluation.results import Evaluation


def interval(estimate: Estimate) -> str:
    return f"{estimate.low:.1f}–{estimate.high:.1f}"


def count(mean: float) -> str:
    return f"{round(mean, 1):g}"


def summary_table(title: str, evaluations: Sequence[Evaluation]) -> Table:
    rows = []
    for evaluation in evaluations:
        for method, rank1 in {evaluation.method: evaluation.rank1, **evaluation.parts}.items():
            for name, figure in evaluation.probe_sets.items():
                own, estimate = method == evaluation.method, figure.metrics["rank-1"]
                rows.append([
                    method if own else f"  by {method}",
                    name,
                    f"{rank1[name]:.1f}%",
                    interval(estimate) if own and estimate else "",
                    f"{figure.chance:.1f}%",
                    str(figure.probes),
                    count(figure.gallery_subjects),
                    count(figure.gallery_walks),
                ])  # fmt: skip
    figures = ["Rank-1", "95%\ninterval", "Chance", "Probes", "Gallery\nsubjects", "Gallery\nwalks"]
    return Table(title, ["Method", "Probe set", *figures], rows, labels=2)


def metrics_table(name: str, figure: Figure) -> Table:
    rows = [
        [metric, f"{each.value:.1f}%", interval(each), f"{each.chance:.1f}%"]
        if each
        else [metric, BLANK, "too few pairs", BLANK]
        for metric, each in figure.metrics.items()
    ]
    note = (
        f"{figure.probes:,} probes of {figure.probe_subjects:,} subjects, against a gallery of "
        f"{count(figure.gallery_subjects)} subjects and {count(figure.gallery_walks)} walks.\n"
        f"{figure.genuine_pairs:,} genuine and {figure.impostor_pairs:,} impostor pairs."
    )
    return Table(name, ["Metric", "Value", "95% interval", "Chance"], rows, note=note)


def comparison_tables(comparison: Comparison, metrics: Sequence[str]) -> list[Table]:
    """One for each metric. A star marks a difference whose interval doesn't hold zero."""
    tables, first = [], comparison.first
    for metric in metrics:
        rows = []
        for probe_set in first.probe_sets:
            for name, evaluation in comparison.evaluations.items():
                if each := evaluation.probe_sets[probe_set].metrics[metric]:
                    gap = comparison.differences.get(name, {}).get(probe_set, {}).get(metric)
                    paired = [f"{gap.value:+.1f}", f"{gap.low:+.1f} to {gap.high:+.1f}"] if gap else ["", ""]
                    star = "*" if gap and not gap.low <= 0 <= gap.high else ""
                    figures = [f"{each.value:.1f}%", interval(each), f"{each.chance:.1f}%"]
                    rows.append([probe_set, name, *figures, *paired, star])
        header = [
            "Probe set",
            "Model",
            "Value",
            "95%\ninterval",
            "Chance",
            "Difference",
            "Paired 95%\ninterval",
            "",
        ]
        note = f"Differences are from {first.run}, in points. * marks those whose interval doesn't hold zero."
        tables += [
            Table(f"Protocol {comparison.protocol}: {metric}", header, rows, labels=2, note=note)
        ] * bool(rows)
    return tables


def view_matrix(name: str, figure: Figure) -> Table:
    views = sorted({view for row in figure.cells.values() for view in row}, key=_in_number_order)
    rows = [
        [
            probe,
            *(f"{row[view]:.1f}" if view in row else BLANK for view in views),
            f"{fmean(row.values()):.1f}",
        ]
        for probe in sorted(figure.cells, key=_in_number_order)
        for row in [figure.cells[probe]]
    ]
    return Table(f"{name}: rank-1 (%) by probe view and gallery view", ["Probe", *views, "Mean"], rows)


def view_matrices(evaluation: Evaluation) -> list[Table]:
    """Of the probe sets that have more than one cell."""
    sets = evaluation.probe_sets.items()
    return [view_matrix(name, figure) for name, figure in sets if sum(map(len, figure.cells.values())) > 1]


def face_tables(evaluation: Evaluation) -> list[Table]:
    tables, note = [], "Mean absolute difference a pixel, on a scale from −1 to 1."
    if evaluation.rotation:
        rows = [
            [view, f"{errors['error']:.3f}", f"{errors['mean_image_error']:.3f}", f"{errors['images']:.0f}"]
            for view, errors in evaluation.rotation.items()
        ]
        tables.append(
            Table("Rotation", ["To the view", "Error", "Of the view's mean image", "Images"], rows, note=note)
        )
    if errors := evaluation.completion:
        row = [f"{errors['error']:.3f}", f"{errors['mean_fill_error']:.3f}"]
        tables.append(Table("Completion", ["Error", "Of filling with the mean"], [row], labels=0, note=note))
    return tables


def _in_number_order(view: str) -> tuple[int, str]:
    return len(view) if view.isdecimal() else 0, view
