"""Times plain Go in cells beside the CPython that runs this script, and prints the ratios.

    python3 bench/plain.py bin/kiln

Each figure is the least CPU time of several fresh processes, and counts only if both give the same answer.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RUNS = 5


def measure(*command: str | Path) -> dict[str, tuple[str, float]]:
    """Returns the answer and the seconds of each case."""
    environment = os.environ | {"KILN_DEVICE": "cpu"}
    output = subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout
    return {name: (answer, float(seconds)) for name, answer, seconds in map(str.split, output.splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln")
    kiln = parser.parse_args().kiln
    ours, theirs = [], []
    for _ in range(RUNS):
        ours.append(measure(kiln, "run", HERE / "_cells" / "plain.go"))
        theirs.append(measure(sys.executable, HERE / "peer" / "plain_python.py"))
    print(f"{'plain code, ms':24}{'kiln':>10}{'CPython ' + platform.python_version():>17}{'ratio':>8}")
    ratios = []
    for name in theirs[0]:
        if len(answers := {run[name][0] for run in ours + theirs}) > 1:
            raise RuntimeError(f"{name} has the answers {answers}")
        go, python = (min(run[name][1] for run in runs) for runs in (ours, theirs))
        ratios.append(go / python)
        print(f"{name:24}{1000 * go:10.1f}{1000 * python:17.1f}{go / python:8.2f}")
    print(f"{'geometric mean':51}{statistics.geometric_mean(ratios):8.2f}")


if __name__ == "__main__":
    main()
