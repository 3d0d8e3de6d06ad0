"""Refuses to test a model on what it has seen. Walks are known by their content, not by their labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.protocols.protocol import Protocol, built_in_protocols, load_protocol
from gaitfast.protocols.trials import Trials
from gaitfast.runs.record import subject_digests
from gaitfast.runs.run import Run

KNOWS_EVERY_WALK = 3  # the first version of runs that does


def refuse_seen(run: Run, store: Store, protocol: Protocol, test: Sequence[int]) -> None:
    """Validation subjects count as seen. Faces are tested on the training subjects, in other images."""
    for stage in run.earlier_stages():
        refuse_seen(stage, store, protocol, test)
    record, known = run.record, run.record.subjects | run.record.validation
    seen = found_by_content(run, store, known)
    # Two data sets may both have a subject 001, so names count only where the data is the same.
    if _has_same_names(run, protocol, seen):
        seen = {subject: subject for subject in known} | seen
    tested = _sharing_walks(store, seen) & {store.walks[index].subject for index in test}
    if tested and not protocol.tests_training_subjects:
        raise GaitfastError(
            f"{run.path} was trained on {len(tested)} of the subjects that {protocol.name} tests here, such "
            f"as {min(tested)}, so the figures would be too high. Train on this data with this protocol, and "
            "remove any walk that is filed under two subjects."
        )
    if tested and _has_seen_images(run, store, protocol, test, tested):
        raise GaitfastError(
            f"{run.path} was trained under {record.protocol}, and may have seen the images that "
            f"{protocol.name} tests. Train on this data with this protocol."
        )


def found_by_content(run: Run, store: Store, known: Collection[str]) -> dict[str, str]:
    """The store's subjects who are among these subjects of the run, with the run's name for each.

    Those who trained a run that it started from are always found.
    """
    record = run.record
    owners = {
        digest: subject
        for subject in known
        for digest in record.walks.get(subject, []) + record.other_walks.get(subject, [])
    }
    digests: Iterable[tuple[str, str]] = zip(
        (walk.subject for walk in store.walks), store.digests, strict=True
    )
    if run.version < KNOWS_EVERY_WALK:
        owners |= {
            digest: name for name, digest in (record.subjects | record.validation).items() if name in known
        }
        digests = [*digests, *subject_digests(store, range(len(store.walks))).items()]
    found = {subject: owners[digest] for subject, digest in digests if digest in owners}
    for stage in run.earlier_stages():
        found = found_by_content(stage, store, stage.record.subjects) | found
    return found


def refuse_shared_walks(store: Store, training: Sequence[int], test: Sequence[int]) -> None:
    """For a baseline, which is fitted on the store that it is tested on."""
    trained = {store.walks[index].subject for index in training}
    if copies := _sharing_walks(store, trained) & {store.walks[index].subject for index in test}:
        raise GaitfastError(
            f"The test subject {min(copies)} has a walk that a training subject has too, so the figures "
            f"would be too high. Remove one of the copies from the data of {store.path}."
        )


def refuse_self_matches(store: Store, trials: Trials) -> None:
    """Refuses a probe that meets a copy of itself in a gallery."""
    enrolled = defaultdict(list)
    for number in range(len(trials.sizes)):
        for index in trials.gallery[trials.rows(range(number, number + 1))]:
            enrolled[store.digests[index]].append((number, index))
    for row, probe in enumerate(trials.probes):
        for number, index in enrolled.get(store.digests[probe], ()):
            if any(met[row, number] for met in trials.met.values()):
                first, second = (
                    f"{walk.subject}/{walk.condition}/{walk.view}"
                    for walk in (store.walks[probe], store.walks[index])
                )
                raise GaitfastError(
                    f"The probe {first} and the gallery walk {second} are one and the same walk, so the "
                    f"figures would be wrong. Remove one of them from the data of {store.path}."
                )


def _sharing_walks(store: Store, subjects: Collection[str]) -> set[str]:
    """Those of the subjects who are in the store, and everyone who has a copy of one of their walks."""
    owned = list(zip((walk.subject for walk in store.walks), store.digests, strict=True))
    theirs = {digest for subject, digest in owned if subject in subjects}
    return {subject for subject, digest in owned if digest in theirs}


def _has_same_names(run: Run, protocol: Protocol, found: dict[str, str]) -> bool:
    return (
        any(ours == theirs for ours, theirs in found.items())
        or _data_set(run.record.protocol) == (protocol.data_set or _data_set(protocol.name))
        or run.record.protocol == protocol.name
    )


def _has_seen_images(run: Run, store: Store, protocol: Protocol, test: Sequence[int], seen: set[str]) -> bool:
    record = run.record
    trained = {digest for digests in record.walks.values() for digest in digests}
    if any(store.digests[index] in trained for index in test):
        return True
    if run.version >= KNOWS_EVERY_WALK or record.protocol == protocol.name:
        return False
    allowed = subject_digests(store, replace(protocol, train_views=record.views).split(store.walks)[0])
    return any(allowed.get(subject) != record.subjects.get(subject) for subject in seen)


def _data_set(protocol: str) -> str:
    name = protocol.partition(":")[0]
    return (name in built_in_protocols() and load_protocol(name).data_set) or name
