"""`gaitfast evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gaitfast.cli import options
from gaitfast.cli.console import progress_bars
from gaitfast.cli.tables import print_evaluations


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `gaitfast train`.")],
    data: options.Data,
    protocol: options.Protocol,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
) -> None:
    """Measure a model's rank-1 accuracy on a protocol's test subjects."""
    from gaitfast import evaluation

    with progress_bars() as progress:
        result = evaluation.evaluate(
            run, data, protocol=protocol, device=device, precision=precision, progress=progress
        )
    if as_json:
        typer.echo(json.dumps(result.as_json()))
    else:
        print_evaluations(f"Protocol {result.protocol}", [result])
