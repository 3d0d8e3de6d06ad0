"""Says what the data lacks, and what that does to the figures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gaitfast.data import Walk
from gaitfast.evaluation.metrics import Figure
from gaitfast.evaluation.verification import FALSE_ACCEPT_RATES, pairs_needed, tdr_name
from gaitfast.protocols.labels import is_plain, sample
from gaitfast.protocols.protocol import ProbeSet, Protocol
from gaitfast.protocols.trials import Trials, walk_name


def missing_data(protocol: Protocol, walks: Sequence[Walk], test: Sequence[int] | None = None) -> list[str]:
    """With `test`, only the test subjects need be there: the model was trained elsewhere."""
    subjects = {"subjects": (len(protocol.labelled_subjects(walks)), protocol.subjects)}
    if protocol.test_subjects and (test is not None or not protocol.subjects):
        tested = [walks[index] for index in (protocol.split(walks)[1] if test is None else test)]
        subjects = {"test subjects": (len(protocol.labelled_subjects(tested)), protocol.test_subjects)}
    counts = {**subjects, "views": (len({walk.view for walk in walks}), protocol.views)}
    return [
        f"The figures are partial: the data has {found} of the {whole} {what}."
        for what, (found, whole) in counts.items()
        if whole and found < whole
    ]


def missing_conditions(protocol: Protocol, measured: Iterable[str], walks: Sequence[Walk]) -> list[str]:
    """Those that the measured probe sets and their galleries name one by one, which also shows a typo."""
    sets = [(protocol.probes or {})[name] for name in measured]
    lists = [names for probes in sets for names in (protocol.gallery_of(probes), probes.conditions)]
    named = {name for names in lists if all(map(is_plain, names)) for name in names}
    missing = sorted(named - {walk.condition for walk in walks})
    return [f"The figures are partial: the data has no walks in {sample(missing)}."] if missing else []


def missing_walks(protocol: Protocol, walks: Sequence[Walk]) -> list[str]:
    if not protocol.probe_walks or not (lost := set(protocol.probe_walks) - set(map(walk_name, walks))):
        return []
    return [
        f"The figures are partial: the data lacks {len(lost):,} of the {len(protocol.probe_walks):,} probes."
    ]


def missing_probes(protocol: Protocol, figures: dict[str, Figure]) -> list[str]:
    gaps = []
    for name, probes in (protocol.probes or {}).items():
        if name not in figures:
            gaps.append(f"{name}: the data has no such probes, or no gallery for them.")
        elif views := _missing_views(probes, figures[name].cells):
            gaps.append(f"{name}: the figures are partial, since the data has nothing for {sample(views)}.")
    return gaps


def _missing_views(probes: ProbeSet, cells: dict[str, dict[str, float]]) -> list[str]:
    """Of those that the probe set names one by one."""
    if probes.gallery_views == "pooled":
        return []
    missing = [f"the view {view}" for view in probes.views or [] if is_plain(view) and view not in cells]
    pairs = probes.gallery_views if isinstance(probes.gallery_views, dict) else {}
    return missing + [
        f"{view} against {other}"
        for view, others in pairs.items()
        for other in others
        if is_plain(view) and is_plain(other) and other not in cells.get(view, {})
    ]


def unmeasured_rates(figures: dict[str, Figure]) -> list[str]:
    """One note for the probe sets that share their highest such rate."""
    probe_sets = defaultdict(list)
    for name, figure in figures.items():
        if rates := [rate for rate in FALSE_ACCEPT_RATES if figure.impostor_pairs < pairs_needed(rate)]:
            probe_sets[rates[-1]].append(name)
    return [
        f"{', '.join(names)}: too few impostor pairs to measure {tdr_name(rate)}, which takes "
        f"{pairs_needed(rate):,}."
        for rate, names in probe_sets.items()
    ]


def unenrolled_probes(figures: dict[str, Figure], trials: Trials) -> list[str]:
    return [
        f"{name}: {count} probes have no gallery walk of their subject, and are left out."
        for name, count in trials.skipped.items()
        if count
    ] + [
        f"{name}: {figure.unenrolled_probes} of {figure.probes} probes have no gallery walk of their "
        "subject in some view, and count as wrong there."
        for name, figure in figures.items()
        if figure.unenrolled_probes
    ]
