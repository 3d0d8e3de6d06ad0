"""`gaitfast selftest`."""

import typer

_ROW = "{:<19}{:<8}{:<12}{:<10}{:>8}{:>9}{:>9}  {}"


def selftest() -> None:
    """Check every op against its float64 reference, and time it against eager PyTorch."""
    from gaitfast.selftest import selftest as run_checks

    typer.echo(_ROW.format("op", "device", "back end", "precision", "error", "ms", "speed-up", "").rstrip())
    mismatches = 0
    for check in run_checks():
        figures = (
            f"{check.error:.1e}",
            f"{check.seconds * 1e3:.2f}",
            f"{check.pytorch_seconds / check.seconds:.1f}×",
        )
        verdict = "ok" if check.passed else "MISMATCH"
        typer.echo(_ROW.format(check.op, check.device, check.backend, check.precision, *figures, verdict))
        mismatches += not check.passed
    if mismatches:
        typer.echo(f"Error: {mismatches} of the checks disagree with the reference.", err=True)
        raise typer.Exit(1)
