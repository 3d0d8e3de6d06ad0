"""`gaitfast prepare`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gaitfast.cli.console import progress_bars, results


def prepare(
    source: Annotated[
        Path, typer.Argument(help="Folder, zip or tar of silhouettes, or of frames with masks.")
    ],
    data: Annotated[Path, typer.Argument(help="The store to write: a new or empty folder.")],
    masks: Annotated[
        Path | None, typer.Option(help="Folder or archive of masks, where they are kept apart from SOURCE.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes.", show_default="one a core")] = None,
) -> None:
    """Align the walks of a data set and write them as a store."""
    import gaitfast.data

    with progress_bars() as progress:
        show = partial(progress, "Preparing")
        summary = gaitfast.data.prepare(source, data, masks=masks, workers=workers, progress=show)

    walks = summary.walks
    lines = [f"Wrote {len(walks):,} walks, {sum(walk.length for walk in walks):,} frames, to {data}"]
    for label in ("subject", "condition", "view"):
        names = list(dict.fromkeys(getattr(walk, label) for walk in walks))
        shown = names if len(names) <= 14 else [*names[:3], "...", names[-1]]
        lines.append(f"  {label}s ({len(names):,}): {', '.join(shown)}")
    if summary.skipped:
        lines.append(f"Skipped, and listed in {data / 'skipped.txt'}:")
        lines += [f"  {line}" for line in summary.skipped]
    results.print("\n".join(lines), soft_wrap=True)
