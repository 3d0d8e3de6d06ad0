"""Where commands print: results to standard output, notes and progress to standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

# Names and paths are the user's text, never markup.
results = Console(markup=False, emoji=False, highlight=False)
notes = Console(markup=False, emoji=False, highlight=False, stderr=True)


class NoteHandler(logging.Handler):
    """Prints the package's log above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        notes.print(self.format(record), soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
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
        if stage not in tasks:
            tasks[stage] = display.add_task(stage, completed=done, total=total)
        display.update(tasks[stage], completed=done, total=total)

    with display:
        yield progress
