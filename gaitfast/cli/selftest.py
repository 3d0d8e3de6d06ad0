"""`gaitfast info` and `selftest`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

_ROW = "{:<24}{:<8}{:<12}{:<17}{:>8}{:>9}{:>9}  {}"


def info(as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False) -> None:
    """Show the back end that each op takes on this machine."""
    from gaitfast.selftest import describe

    facts = describe()
    if as_json:
        typer.echo(json.dumps(facts))
        return
    typer.echo(f"gaitfast {facts['gaitfast']}, torch {facts['torch']}, {facts['threads']} threads")
    for device, about in facts["devices"].items():
        typer.echo(f"\n{device} ({about['name']})")
        for op, backend in about["backends"].items():
            failure = about.get("failures", {}).get(op)
            typer.echo(f"  {op:<20}{backend}" + (f"  (the kernel failed: {failure})" if failure else ""))
        for trial, found in about.get("trials", {}).items():
            ours, theirs = found["seconds"] * 1e3, found["pytorch_seconds"] * 1e3
            winner = "the kernel" if ours <= theirs else "PyTorch"
            typer.echo(f"  {trial}: kernel {ours:.2f} ms, PyTorch {theirs:.2f} ms, so {winner} runs")
    if not facts["built_with_nvcc"]:
        typer.echo("\nnvcc was absent at install, so on a GPU soft_mask_crop takes the reference.")


def selftest(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for a bug report.")] = False,
) -> None:
    """Check every op, and a training step of each method, against plain PyTorch."""
    from gaitfast.selftest import describe
    from gaitfast.selftest import selftest as run_checks

    # Rows are printed as they come. Beside the JSON they go to standard error.
    header = ("check", "device", "back end", "precision", "error", "ms", "speed-up", "")
    typer.echo(_ROW.format(*header).rstrip(), err=as_json)
    checks = []
    for check in run_checks():
        checks.append(check)
        figures = ["", "", ""]
        if check.seconds and check.pytorch_seconds:
            speed_up = check.pytorch_seconds / check.seconds
            figures = [f"{check.error:.1e}", f"{check.seconds * 1e3:.2f}", f"{speed_up:.1f}×"]
        verdict = "ok" if check.passed else "skipped" if check.skipped else f"FAILED: {check.failure}"
        labels = (check.name, check.device, check.backend, check.precision)
        typer.echo(_ROW.format(*labels, *figures, verdict), err=as_json)

    facts = describe()
    failed = {check.name for check in checks if check.failure}
    # A training step's own trials can find a fault too, and then the step passes in plain PyTorch.
    failed |= {op for about in facts["devices"].values() for op in about.get("failures", ())}
    if as_json:
        report = {"passed": not failed, **facts, "checks": [asdict(check) for check in checks]}
        typer.echo(json.dumps(report, indent=1))
    if any(check.skipped for check in checks):
        typer.echo("Time ran out. A second run gets further, as compiled kernels are kept.", err=True)
    if failed:
        typer.echo(f"Error: these failed: {', '.join(sorted(failed))}.", err=True)
        raise typer.Exit(1)
