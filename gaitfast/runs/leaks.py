"""Refuses to test a model on what it was trained on."""

from collections.abc import Sequence
from dataclasses import replace

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.protocols.protocol import Protocol, built_in_protocols, load_protocol
from gaitfast.runs.record import Record, subject_digests, walk_digest
from gaitfast.runs.run import Run


def refuse_seen(run: Run, store: Store, protocol: Protocol, test: Sequence[int]) -> None:
    """Validation subjects count as seen. Faces are tested on the training subjects, in other images."""
    record = run.record
    seen = _seen_subjects(record, store, protocol) & {store.walks[index].subject for index in test}
    if seen and protocol.rotation is None:
        raise GaitfastError(
            f"{run.path} was trained on {len(seen)} of the subjects that {protocol.name} tests here, such as "
            f"{min(seen)}, so the figures would be too high. Train on this data with this protocol."
        )
    if seen and record.protocol != protocol.name:
        allowed = subject_digests(store, replace(protocol, train_views=record.views).split(store.walks)[0])
        if any(allowed.get(subject) != record.subjects.get(subject) for subject in seen):
            raise GaitfastError(
                f"{run.path} was trained under {record.protocol}, and may have seen the images that "
                f"{protocol.name} tests. Train on this data with this protocol."
            )


def _seen_subjects(record: Record, store: Store, protocol: Protocol) -> set[str]:
    """Two data sets may both have a subject 001, so names count only where the data is the same."""
    known = record.subjects | record.validation
    samples = {digest: subject for subject, digest in record.samples.items()}
    present = {(walk.subject, walk_digest(store, index)) for index, walk in enumerate(store.walks)}
    in_place = {digest for subject, digest in present if record.samples.get(subject) == digest}
    renamed = {subject for subject, digest in present if digest in samples and digest not in in_place}
    namesakes = [index for index, walk in enumerate(store.walks) if walk.subject in known]
    same_data = (
        in_place
        or _data_set(record.protocol) == (protocol.data_set or _data_set(protocol.name))
        or record.protocol == protocol.name
        or subject_digests(store, namesakes).items() & known.items()  # the oldest runs have no samples
    )
    return renamed | (set(known) if same_data else set())


def _data_set(protocol: str) -> str:
    name = protocol.partition(":")[0]
    return (name in built_in_protocols() and load_protocol(name).data_set) or name
