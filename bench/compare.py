"""Runs kiln and PyTorch on the same cases, one after the other, and prints the ratios.

    python3 bench/compare.py bin/kiln [ROW ...]

Each row sets kiln beside the mode that PyTorch is fastest in. On a GPU, PyTorch first compiles
for all rows side by side, which takes several minutes. The rows sd15, vae and ddpm need diffusers.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
Line = dict[str, Any]


class Row(NamedTuple):
    # kiln's case for `kiln bench`, or else a script in _cells.
    ours: str
    # PyTorch's case, which several rows may share. A row with none only reports kiln's figure.
    theirs: str | None


def built_in(case: str, mode: str = "compile-graph") -> tuple[str, Row]:
    return case, Row(f"{case}:graph", f"{case}:{mode}")


WRITTEN = ("dit", "llama", "resnet", "convnext", "encoder")
GPU_ROWS = dict(
    [
        *((name, Row(f"{name}.go", f"{name}:bf16:compile-graph")) for name in WRITTEN),
        *((f"{name}-cell", Row(f"{name}.go", f"{name}:bf16:compile-graph")) for name in ("unet", "autoencoder")),
        *map(built_in, ("unet:bf16", "sample:bf16", "gpt2:bf16", "autoencoder:bf16")),
        *(built_in(case, "graph") for case in ("unet:tf32", "unet-small:bf16", "gpt2-small:tf32")),
        *map(built_in, ("sd15:bf16", "vae:bf16", "ddpm:bf16")),
        ("ops", Row("ops", "ops")),
        ("tiny", Row("tiny.go", "tiny")),
        ("generate", Row("generate.go", None)),
    ]
)
CPU_ROWS = {
    f"{name}:fp32": Row(f"{name}:fp32:eager", f"{name}:fp32:eager")
    for name in ("unet-small", "gpt2-small", "autoencoder")
}


def parse(output: str) -> list[Line]:
    print(output, end="", file=sys.stderr, flush=True)
    return [json.loads(line) for line in output.splitlines()]


def time_kiln(kiln: str, case: str) -> list[Line]:
    command = [os.path.abspath(kiln), "run" if case.endswith(".go") else "bench", case]
    return parse(subprocess.run(command, cwd=HERE / "_cells", check=True, stdout=subprocess.PIPE, text=True).stdout)


def time_pytorch(cases: list[str]) -> dict[str, list[Line]]:
    """Prepares all cases at once, each in a process, and then lets one at a time be timed."""
    command = [sys.executable, str(HERE / "peer" / "bench.py"), "--wait"]
    peers = {
        case: subprocess.Popen([*command, case], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for case in cases
    }
    for peer in peers.values():
        assert peer.stdout is not None
        peer.stdout.readline()
    return {case: parse(peer.communicate("\n")[0]) for case, peer in peers.items()}


def report(ours: Line, theirs: list[Line]) -> None:
    """Prints each figure of a line beside PyTorch's best. Of the lines for ops, only the same op's count."""
    theirs = [line for line in theirs if line["case"] == ours["case"]] or theirs
    for key in ("ms", "peak_gib", "forward_ms", "both_ms", "us", "tokens_per_s"):
        if key in ours:
            best = min((line[key] for line in theirs if key in line), default=None)
            beside = f"{best:10.4g}{ours[key] / best:8.2f}" if best else ""
            print(f"{ours['case'] + ', ' + key:46}{ours[key]:10.4g}{beside}")


def has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def main() -> None:
    gpu = has_gpu()
    os.environ["KILN_DEVICE"] = "cuda" if gpu else "cpu"
    known = GPU_ROWS if gpu else CPU_ROWS
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln", help="the kiln program")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="any of " + ", ".join(known))
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    rows = [known[name] for name in arguments.rows or known]

    ours = [time_kiln(arguments.kiln, row.ours) for row in rows]
    theirs = time_pytorch(list(dict.fromkeys(row.theirs for row in rows if row.theirs)))
    print(f"{'':46}{'kiln':>10}{'PyTorch':>10}{'ratio':>8}")
    for row, lines in zip(rows, ours, strict=True):
        for line in lines:
            report(line, theirs.get(row.theirs or "", []))
    if failed := [case for case, lines in theirs.items() if not lines]:
        sys.exit(f"PyTorch failed on {', '.join(failed)}")


if __name__ == "__main__":
    main()
