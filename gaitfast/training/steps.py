"""Each method's training step as a plain function, such as `gaitnet_step`, for a loop of your own.

No step waits for the device: losses come back as tensors.
"""

from typing import Any

from gaitfast.models.registry import METHODS
from gaitfast.models.trainer import make_optimizer


def _offered() -> dict[str, Any]:
    steps = (each for method in METHODS.values() for each in method.own_loop)
    return {each.__name__: each for each in (make_optimizer, *steps)}


def __getattr__(name: str) -> Any:
    if name not in _offered():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _offered()[name]


def __dir__() -> list[str]:
    return list(_offered())
