"""What a run was trained from: enough to rebuild its model, and to tell it from any other run."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Annotated, Any

from torch import nn

from gaitfast.core.devices import Precision
from gaitfast.core.schema import NOT_EMPTY, Int, Schema, between, validate
from gaitfast.data import Store
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.registry import find_method
from gaitfast.models.settings import Settings


class Start(Schema):
    """A run that another started from. The fields from `protocol` on are its record's."""

    name: str  # of its folder
    model: str  # `Run.digest`
    version: int
    protocol: str
    views: Annotated[list[str], NOT_EMPTY]
    subjects: dict[str, str]
    validation: dict[str, str]
    walks: dict[str, list[str]]
    other_walks: dict[str, list[str]]


SEEN = ("protocol", "views", "subjects", "validation", "walks", "other_walks")


class Record(Schema):
    method: str
    settings: Settings
    protocol: str
    preprocessing: dict[str, Any]
    channels: Annotated[Int, between(1, 4)]
    views: Annotated[list[str], NOT_EMPTY]
    subjects: dict[str, str]  # name: digest, in the order of their numbers; none after pretraining
    validation: dict[str, str]  # the same for the training split's subjects who are held out
    walks: dict[str, list[str]]  # name: `Store.digests` of the walks that trained or validated
    other_walks: dict[str, list[str]]  # the same for those subjects' walks that did neither
    starts: tuple[Start, ...] = ()  # the run that it started from, the one that started that, and so on

    def __post_init__(self) -> None:
        if len(self.views) > (most := find_method(self.method).most_views):
            raise ValueError(f"views: {self.method} takes at most {most}, not {len(self.views)}")

    def build_model(self) -> nn.Module:
        """The model before training."""
        method = find_method(self.method)
        return method.build_model(self.settings, self.channels, len(self.views), len(self.subjects))

    def recogniser(self, model: nn.Module, precision: Precision = "float32") -> Recogniser:
        """Its model as a way to compare walks."""
        return find_method(self.method).recogniser(model, self.views, precision)

    def store_differences(self, store: Store) -> list[str]:
        """How the store's frames weren't made as the training frames were."""
        return describe_differences(
            {**store.preprocessing, "channels": store.channels},
            {**self.preprocessing, "channels": self.channels},
        )

    def differences(self, other: "Record") -> list[str]:
        if self.method != other.method:
            return [f"the method is {self.method}, not {other.method}"]
        if [start.model for start in self.starts] != [start.model for start in other.starts]:
            ours, theirs = (each.starts[0].name if each.starts else "none" for each in (self, other))
            return [f"--init is {ours}, not {'the model that is there now' if ours == theirs else theirs}"]
        found = describe_differences(asdict(self.settings), asdict(other.settings))
        found += describe_differences(self.preprocessing, other.preprocessing)
        if self.protocol != other.protocol:
            found.append(f"the protocol is {self.protocol}, not {other.protocol}")
        if (self.channels, self.subjects, self.validation) != (
            other.channels,
            other.subjects,
            other.validation,
        ):
            found.append("the training data is different")
        return found


def read_record(contents: dict[str, Any], version: int, problem: str) -> Record:
    """From a file of any version. Older ones are brought up to date in memory, and stay as they are."""
    kind = find_method(str(contents.get("method"))).settings
    settings = validate(kind, {**kind.added_since(version), **contents.get("settings", {})}, problem)
    if version < 3:  # version 2 knew one walk of each subject, and version 1 none
        contents = {"validation": {}, **contents, "other_walks": {}}
        contents["walks"] = {name: [digest] for name, digest in dict(contents.pop("samples", {})).items()}
    return validate(Record, {**contents, "settings": settings}, problem)


def describe_differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} is {ours.get(name)}, not {theirs.get(name)}"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name)
    ]


def subject_digests(store: Store, indices: Iterable[int]) -> dict[str, str]:
    """A fingerprint of each subject's walks among `indices`, wherever the store lies."""
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for index in indices:
        walk = store.walks[index]
        digests[walk.subject].update(json.dumps([walk.condition, walk.view, walk.length]).encode())
        digests[walk.subject].update(store.geis[index].data)
    return {subject: digest.hexdigest()[:16] for subject, digest in digests.items()}


def walk_digests(store: Store, indices: Iterable[int]) -> dict[str, list[str]]:
    """The fingerprints of these walks, by subject."""
    digests = defaultdict(list)
    for index in indices:
        digests[store.walks[index].subject].append(store.digests[index])
    return dict(digests)
