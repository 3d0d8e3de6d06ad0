"""Finds the Triton kernels in a checkout. An install has the folder kernels/ here instead of this file."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "kernels")]
