"""Runs kiln and PyTorch on the same cases, one after the other, and prints the ratios.

    python3 bench/compare.py bin/kiln [ROW ...]

Each row sets kiln beside the mode that PyTorch is fastest in. On a GPU, compiling for
those takes PyTorch several minutes.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent

# A row, kiln's mode and PyTorch's.
GPU_ROWS = {
    "unet:bf16": ("graph", "compile-graph"),
    "unet:tf32": ("graph", "graph"),
    "unet-small:bf16": ("graph", "graph"),
    "sample:bf16": ("graph", "compile-graph"),
    "gpt2:bf16": ("graph", "compile-graph"),
    "gpt2-small:tf32": ("graph", "graph"),
    "autoencoder:bf16": ("graph", "compile-graph"),
}
CPU_ROWS = {f"{name}:fp32": ("eager", "eager") for name in ("unet-small", "gpt2-small", "autoencoder")}

Line = dict[str, Any]


def lines_of(*command: str | Path) -> list[Line]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output, end="", file=sys.stderr, flush=True)
    return [json.loads(line) for line in output.splitlines()]


def peer(*cases: str) -> list[Line]:
    return lines_of(sys.executable, HERE / "peer" / "bench.py", *cases) if cases else []


def report(name: str, ours: float, theirs: float) -> None:
    print(f"{name:46}{ours:10.4g}{theirs:10.4g}{ours / theirs:8.2f}", flush=True)


def compare_ops(ours: list[Line], theirs: list[Line]) -> None:
    for line in ours:
        for key, label in (("forward_ms", "forward"), ("both_ms", "with backward"), ("us", "us")):
            if key in line:
                best = min(other[key] for other in theirs if other["case"] == line["case"])
                report(f"{line['case']}, {label}", line[key], best)


def has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def main() -> None:
    gpu = has_gpu()
    os.environ["KILN_DEVICE"] = "cuda" if gpu else "cpu"
    modes = GPU_ROWS if gpu else CPU_ROWS
    every_row = [*modes, "ops"] if gpu else list(modes)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln", help="the kiln program")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="any of " + ", ".join(every_row))
    arguments = parser.parse_args()
    rows = arguments.rows or every_row
    if unknown := set(rows) - set(every_row):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")

    models = [row for row in rows if row in modes]
    ours = [lines_of(arguments.kiln, "bench", f"{row}:{modes[row][0]}")[0] for row in models]
    theirs = peer(*(f"{row}:{modes[row][1]}" for row in models))
    loop, tiny = lines_of(arguments.kiln, "run", HERE / "_cells" / "loop.go") if gpu else ({}, {})

    print(f"{'ms':46}{'kiln':>10}{'PyTorch':>10}{'ratio':>8}")
    for row, our, their in zip(models, ours, theirs, strict=True):
        report(row, our["ms"], their["ms"])
        if row == "unet:bf16":
            report("unet:bf16, a plain loop in a cell", loop["ms"], their["ms"])
    if "ops" in rows:
        their_ops = peer("ops")
        compare_ops(lines_of(arguments.kiln, "bench", "ops"), their_ops)
        report("one tiny op from a cell, us", tiny["us"], their_ops[-1]["us"])


if __name__ == "__main__":
    main()
