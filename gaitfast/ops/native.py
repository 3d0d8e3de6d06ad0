"""Loads the compiled module."""

import importlib
from typing import Any

import torch  # noqa: F401  (loaded first, so that both use torch's OpenMP library)

try:
    native: Any = importlib.import_module("gaitfast._native")
except ImportError as error:
    raise ImportError(
        f"gaitfast's compiled module can't be loaded ({error}). Build it with `pip install .`"
    ) from error
