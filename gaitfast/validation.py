"""Checks what users write (settings, protocols, a run's record) against the annotations of a dataclass."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from gaitfast.errors import GaitfastError


class Rule(NamedTuple):
    """A condition to put in `Annotated`."""

    demand: str
    holds: Callable[[Any], bool]


def between(low: int, high: int) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


NOT_EMPTY = Rule("at least one entry long", bool)
PositiveInt = Annotated[int, Rule("above 0", lambda value: value > 0)]
PositiveFloat = Annotated[float, Rule("above 0", lambda value: value > 0)]
NonNegativeFloat = Annotated[float, Rule("at least 0", lambda value: value >= 0)]

_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
    NoneType: "left out",
}


class Invalid(GaitfastError):
    """Names the field that is wrong, and what it must be."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """Checks its fields when it is made. Numbers and truth values may come as text, as on a command line."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _convert(field.type, getattr(self, field.name), field.name))


_Schema = TypeVar("_Schema", bound=Schema)


def validate(schema: type[_Schema], values: object, problem: str) -> _Schema:
    """Raises `problem`, followed by the wrong field and what is wrong with it."""
    try:
        return from_table(schema, values)
    except Invalid as error:
        raise GaitfastError(f"{problem} ({error}).") from error


def from_table(schema: type[_Schema], values: object, prefix: str = "") -> _Schema:
    if isinstance(values, schema):
        return values
    if not isinstance(values, Mapping):
        raise Invalid(f"{prefix.rstrip('.') or 'the whole'}: must be a table, not {values!r}")
    defaults = {field.name: field.default for field in dataclasses.fields(schema)}
    faults = [f"{prefix}{name}: no such name" for name in values if name not in defaults]
    required = (name for name, default in defaults.items() if default is dataclasses.MISSING)
    faults += [f"{prefix}{name}: missing" for name in required if name not in values]
    if faults:
        raise Invalid("; ".join(faults))
    try:
        return schema(**values)
    except Invalid as error:
        raise Invalid(f"{prefix}{error}") from error


def _convert(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is Annotated:
        value = _convert(arguments[0], value, name)
        if broken := [rule.demand for rule in arguments[1:] if not rule.holds(value)]:
            raise Invalid(f"{name}: must be {broken[0]}, not {value!r}")
        return value
    if origin in (Union, UnionType):
        faults = []
        for option in arguments:
            try:
                return _convert(option, value, name)
            except Invalid as error:
                faults.append(str(error))
        raise Invalid("; or ".join(faults))
    if origin is Literal:
        for option in arguments:
            if str(option) == str(value):
                return option
        raise Invalid(f"{name}: must be one of {', '.join(map(str, arguments))}, not {value!r}")
    if origin is list and isinstance(value, list | tuple):
        return [_convert(arguments[0], entry, name) for entry in value]
    if origin is dict and isinstance(value, Mapping):
        return {key: _convert(arguments[1], entry, f"{name}.{key}") for key, entry in value.items()}
    if origin is None and issubclass(kind, Schema):
        return from_table(kind, value, f"{name}.")
    return _convert_plain(origin or kind, value, name)


def _convert_plain(kind: type, value: Any, name: str) -> Any:
    if kind is bool and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    if kind in (int, float) and isinstance(value, str | numbers.Real):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(str(value))):
                return number
    if kind in (str, NoneType) and isinstance(value, kind):
        return value
    raise Invalid(f"{name}: must be {_NAMES[kind]}, not {value!r}")
