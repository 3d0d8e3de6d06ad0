"""GaitNet's Table 2 on synthetic walkers who keep their clothes: `python -m bench.ablation OUT`."""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from gaitfast.data import write_synthetic_store
from gaitfast.evaluation import evaluate
from gaitfast.papers import reproduce
from gaitfast.training import train

CONDITIONS = ("nm-01", "nm-02", "nm-03", "nm-04", "nm-05", "nm-06", "cl-01", "cl-02")
SEEDS = (0, 1, 2)
# The paper's recipe, cut down until a model trains in under a minute.
SETTINGS = {
    "steps": 600,
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "width": 8,
    "appearance_size": 96,
    "lstm_size": 64,
    "batch_size": 16,
    "clip_frames": 10,
    "frame_step": 2,
    "decoded_frames": 4,
}
PROTOCOL = "casia-b-ablation"
CONTROL = {
    "identity_loss": "averaged",
    "reconstruction_weight": 0,
    "similarity_weight": 0,
}  # not in the paper


def main(out: Path) -> None:
    store, rank1 = out / "walkers", defaultdict(list)
    if not store.exists():
        write_synthetic_store(
            store, subjects=124, views=["090"], conditions=CONDITIONS, frames=24, seed=0, keep_clothes=True
        )
    for seed in SEEDS:
        result = reproduce("gaitnet-2", store, out, recipe="paper", settings=SETTINGS | {"seed": seed})
        for name, evaluation in result.evaluations.items():
            rank1[name].append(evaluation.rank1["cl"])
        run, settings = out / "runs" / f"control-seed{seed}", SETTINGS | CONTROL | {"seed": seed}
        train("gaitnet", store, run, protocol=PROTOCOL, recipe="paper", settings=settings)
        rank1["eq. 8 alone"].append(evaluate(run, store, protocol=PROTOCOL).rank1["cl"])
    for name, values in rank1.items():
        print(f"{mean(values):5.1f} ({min(values):.0f}–{max(values):.0f})  {name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
