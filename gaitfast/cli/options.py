"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A store made by `gaitfast prepare`.")]
Protocol = Annotated[
    str, typer.Option(metavar="NAME", help="casia-a, casia-c, synthetic, or the path of a TOML file.")
]
Seed = Annotated[int, typer.Option(help="Fixes every random choice.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N; auto is a GPU when there is one.")]
Precision = Annotated[
    Literal["float32", "bfloat16"], typer.Option(help="Of the matrix products; weights stay float32.")
]
