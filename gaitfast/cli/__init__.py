"""The `gaitfast` command: arguments and printing only.

Commands import torch and the rest of the package inside their bodies, so that `--help` answers at once.
"""

import logging
import sys
from typing import Annotated

import typer

import gaitfast
from gaitfast.cli import demo, evaluate, experiments, gallery, generate, prepare, selftest, track
from gaitfast.cli.console import NoteHandler
from gaitfast.errors import GaitfastError

# Plain help: the rich one takes longer to import than everything else here.
app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    *(demo.demo, selftest.info, selftest.selftest, prepare.prepare, experiments.train, experiments.pretrain),
    *(evaluate.evaluate, evaluate.compare, evaluate.embed, experiments.reproduce, experiments.export),
    *(generate.rotate, generate.complete, generate.swap),
):
    app.command()(command)
for module in (track, gallery):
    app.add_typer(module.app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"gaitfast {gaitfast.__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Fast gait recognition with MvGSR and GaitNet."""


def main() -> None:
    logger = logging.getLogger("gaitfast")
    logger.setLevel(logging.INFO)
    logger.handlers = [NoteHandler()]
    try:
        app(prog_name="gaitfast")
    except (GaitfastError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
