"""Protocols: who trains, which walks form the gallery, and which probe it. Each is a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.validation import NOT_EMPTY, PositiveInt, Schema, validate

BUILT_IN = Path(__file__).with_name("protocols")
Names = Annotated[list[str], NOT_EMPTY]


@dataclass(frozen=True, kw_only=True)
class ProbeSet(Schema):
    """Walks that are each matched against one gallery view at a time."""

    conditions: Names
    gallery_views: Literal["same", "other", "all"]

    def meets(self, probe_view: str, gallery_view: str) -> bool:
        return self.gallery_views in ("all", "same" if probe_view == gallery_view else "other")


@dataclass(frozen=True, kw_only=True)
class Protocol(Schema):
    name: str
    subjects: PositiveInt | None = None  # in the whole data set; with fewer, figures are partial
    train: PositiveInt | Names  # the first so many by name; or names, and ranges such as "001..024"
    test: Names | None = None  # by default everyone else
    gallery: Names
    probes: Annotated[dict[str, ProbeSet], NOT_EMPTY]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, probes in self.probes.items():
            if probes.gallery_views != "other" and set(probes.conditions) & set(self.gallery):
                raise GaitfastError(f"The probe set {name} would match gallery walks with themselves.")

    def split(self, walks: Sequence[Walk]) -> tuple[list[int], list[int]]:
        """The indices of the training subjects' walks, and of the test subjects'."""
        subjects = sorted({walk.subject for walk in walks})
        train = set(subjects[: self.train]) if isinstance(self.train, int) else _select(subjects, self.train)
        test = (set(subjects) if self.test is None else _select(subjects, self.test)) - train
        return (
            [index for index, walk in enumerate(walks) if walk.subject in train],
            [index for index, walk in enumerate(walks) if walk.subject in test],
        )

    def misfit(self, walks: Sequence[Walk], lack: str) -> GaitfastError:
        """An error that sets what the protocol expects beside what the data holds."""
        train = f"the first {self.train} subjects" if isinstance(self.train, int) else _sample(self.train)
        probes = [condition for probes in self.probes.values() for condition in probes.conditions]
        return GaitfastError(
            f"The protocol {self.name} finds {lack} in this data. It trains on {train}, and matches the "
            f"conditions {_sample(probes)} against {_sample(self.gallery)}. The data has the subjects "
            f"{_sample(walk.subject for walk in walks)}, the conditions "
            f"{_sample(walk.condition for walk in walks)} and the views "
            f"{_sample(walk.view for walk in walks)}."
        )


def load_protocol(source: str | os.PathLike[str] | Protocol) -> Protocol:
    """A built-in protocol by its name, or the one in a TOML file."""
    if isinstance(source, Protocol):
        return source
    built_in = {file.stem: file for file in sorted(BUILT_IN.glob("*.toml"))}
    file = built_in.get(str(source), Path(source))
    if not file.is_file():
        raise GaitfastError(f"No protocol '{source}'. Give {', '.join(built_in)} or the path of a TOML file.")
    try:
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise GaitfastError(f"{file} is not TOML in UTF-8: {error}.") from error
    return validate(Protocol, {"name": file.stem, **values}, f"{file} is not a valid protocol")


def _select(subjects: list[str], entries: list[str]) -> set[str]:
    selected = set(subjects) & set(entries)
    for entry in entries:
        if span := re.fullmatch(r"(\d+)\.\.(\d+)", entry):
            selected |= {s for s in subjects if s.isdecimal() and int(span[1]) <= int(s) <= int(span[2])}
    return selected


def _sample(names: Iterable[str], limit: int = 10) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:limit]) + (f" … ({len(distinct)} in all)" if len(distinct) > limit else "")
