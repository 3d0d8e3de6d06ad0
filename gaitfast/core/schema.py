"""Checks what users write (settings, protocols, a run's record) with pydantic, and words its complaints."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, dataclass_transform

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from gaitfast.errors import GaitfastError


def rule(demand: str, holds: Callable[[Any], object]) -> AfterValidator:
    """A condition to put in `Annotated`."""

    def check[T](value: T) -> T:
        if not holds(value):
            raise ValueError(f"must be {demand}, not {value!r}")
        return value

    return AfterValidator(check)


def between(low: float, high: float) -> AfterValidator:
    return rule(f"from {low} to {high}", lambda value: low <= value <= high)


_NO_TRUTH_VALUE = BeforeValidator(rule("a number", lambda value: not isinstance(value, bool)).func)
Int = Annotated[int, _NO_TRUTH_VALUE]
Float = Annotated[float, Field(allow_inf_nan=False), _NO_TRUTH_VALUE]
PositiveInt = Annotated[Int, rule("above 0", lambda value: value > 0)]
PositiveFloat = Annotated[Float, rule("above 0", lambda value: value > 0)]
NonNegativeFloat = Annotated[Float, rule("at least 0", lambda value: value >= 0)]
NOT_EMPTY = rule("at least one entry long", bool)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Schema:
    """Its subclasses are frozen dataclasses that check their fields. Numbers may come as text."""

    def __init_subclass__(cls) -> None:
        config = ConfigDict(extra="forbid")
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_names(cls: Any, values: Any) -> Any:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in values if isinstance(values, Mapping) else ():
            if name not in known:
                (nearest,) = difflib.get_close_matches(str(name), known, 1, cutoff=0)
                raise ValueError(f"{name}: no such name; the nearest is {nearest}")
        return values


def validate[T](kind: type[T], values: object, problem: str) -> T:
    """Raises `problem`, followed by each wrong field and what is wrong with it."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        faults = dict.fromkeys(_describe(fault, values) for fault in error.errors())
        raise GaitfastError(f"{problem} ({'; '.join(faults)}).") from error


def _describe(fault: Mapping[str, Any], values: Any) -> str:
    path = []
    for part in fault["loc"]:  # which also names the members of unions
        if isinstance(values, Mapping) and part in values:
            path.append(str(part))
            values = values[part]
    if fault["type"] == "missing":
        return ".".join([*path, f"{fault['loc'][-1]}: missing"])
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    elif fault["type"] in ("dataclass_type", "dict_type"):
        cause = f"must be a table, not {fault['input']!r}"
    else:
        cause = (
            f"{fault['msg'].replace('Input should', 'must').partition(', unable')[0]}, not {fault['input']!r}"
        )
    return f"{'.'.join(path)}: {cause}" if path else cause
