"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gaitfast.core.files import read_toml

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A store made by `gaitfast prepare`.")]
Protocol = Annotated[
    str, typer.Option(metavar="NAME", help="Such as casia-b or all; or a TOML or JSON file.")
]
Seed = Annotated[int, typer.Option(help="Fixes every random choice.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N; auto is a GPU when there is one.")]
Precision = Annotated[
    Literal["float32", "bfloat16"], typer.Option(help="Of the matrix products; weights stay float32.")
]
Recipe = Annotated[
    Literal["default", "paper"], typer.Option(help="The most accurate settings, or the paper's.")
]
Steps = Annotated[int | None, typer.Option(help="By default the recipe's.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Any other setting, such as width=64. Repeatable."),
]


Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Settings as NAME = VALUE lines. Options override them."),
]


def chosen_settings(
    context: typer.Context, config: Path | None, assignments: list[str] | None, *own_options: str
) -> dict[str, object]:
    """The settings of `--config`, then of `--set` and of those with options of their own that were given."""
    settings = {
        name: context.params[name]
        for name in own_options
        if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"
    }
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise typer.BadParameter(f"'{assignment}' is not NAME=VALUE", param_hint="--set")
        if name in own_options and context.params[name] is not None:
            raise typer.BadParameter(f"use --{name}", param_hint="--set")
        settings[name] = value
    return (read_toml(config) if config else {}) | settings
