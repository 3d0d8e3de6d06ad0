"""Checks what users write (settings, protocols, a run's record) against its schema."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gaitfast.errors import GaitfastError

Schema = TypeVar("Schema", bound=BaseModel)


def validate(schema: type[Schema], values: object, problem: str) -> Schema:
    """Raises `problem`, followed by each wrong field and what is wrong with it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            cause = "no such name" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{'.'.join(map(str, fault['loc']))}: {cause}")
        raise GaitfastError(f"{problem} ({'; '.join(faults)}).") from error
