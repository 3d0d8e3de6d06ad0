"""Where commands print: results to standard output, notes and progress to standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console

from gaitfast.core.names import printable
from gaitfast.core.progress import Progress
from gaitfast.core.tables import Table

# Names and paths are the user's text, never markup.
_console = partial(Console, markup=False, emoji=False, highlight=False)
_quiet = os.environ.get("RANK", "0") != "0"  # under torchrun, one rank speaks for all
results, notes = _console(quiet=_quiet), _console(quiet=_quiet, stderr=True)


class NoteHandler(logging.Handler):
    """Prints the package's log above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        notes.print(self.format(record), soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yields `progress(stage, done, total)`, which draws one bar a stage."""
    from rich import progress as bars

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=notes,
        refresh_per_second=2,
    )
    tasks: dict[str, bars.TaskID] = {}

    def progress(stage: str, done: int, total: int | None) -> None:
        name = stage.partition(": ")[0]
        if name not in tasks:
            tasks[name] = display.add_task(stage, completed=done, total=total)
        display.update(tasks[name], description=stage, completed=done, total=total)

    with display:
        yield progress


def print_tables(tables: Iterable[Table], remarks: Iterable[str] = ()) -> None:
    """A table wider than the terminal wraps, so that no figure is cut short."""
    from rich import box, table
    from rich.segment import Segments

    for each in tables:
        columns = (
            table.Column(_printable(header), justify="left" if number < each.labels else "right")
            for number, header in enumerate(each.header)
        )
        drawn = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
        for row in each.rows:
            drawn.add_row(*map(_printable, row))
        results.print(_printable(each.title), style="bold", soft_wrap=True)
        results.print(Segments(results.render(drawn, results.options.update_width(sys.maxsize))), crop=False)
        results.print(_printable(each.note), end="\n\n" if each.note else "\n", soft_wrap=True)
    for note in dict.fromkeys(remarks):
        results.print(_printable(note), soft_wrap=True)


def _printable(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
