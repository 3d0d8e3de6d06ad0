"""`gaitfast info`."""

import json
from typing import Annotated

import typer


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
