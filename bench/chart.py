"""Draws docs/performance.svg from the ratios in docs/performance.md: `python -m bench.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
# A row of the main table: its name first, then its ratio in bold.
ROW = re.compile(r"^\| ([^|]+) \|.*\| \*\*([\d.]+)×\*\*", re.MULTILINE)


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text("utf-8"))[::-1]
    names = [name.replace("`", "") for name, _ in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gaitfast", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.28 * len(rows) + 0.8), layout="constrained")
    axes.barh(names, [float(ratio) for _, ratio in rows], color="#4a86b8")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("Speed as a multiple of the fastest alternative's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
