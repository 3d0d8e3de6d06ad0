"""Package names that load their module, and so torch or FFmpeg, on first use."""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_names(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the names that it imports under `TYPE_CHECKING`."""
    module = sys.modules[package]

    @cache
    def homes() -> dict[str, str]:
        nodes = ast.walk(ast.parse(Path(str(module.__file__)).read_bytes()))
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> Any:
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes()[name]
        return import_module(f"{home}.{name}") if home == package else getattr(import_module(home), name)

    return find, lambda: sorted({*vars(module), *module.__all__})
