"""Times kiln's kernel beside ipykernel, through jupyter_client.

    python3 bench/kernel.py bin/kiln

Every reply is checked before its time counts.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.manager import KernelManager

TIMEOUT = 120
STARTS = 9
CELLS = 5000
SAMPLE = 200
PRINTS = 100_000


@dataclass
class Language:
    kernel: str
    cell: str  # declares a new variable, and shows {n} + 1
    prints: str


GO = Language("kiln", "x{n} := {n}\nx{n} + 1", f"for i := range {PRINTS} {{ fmt.Println(i) }}")
PYTHON = Language("python3", "x{n} = {n}\nx{n} + 1", f"for i in range({PRINTS}): print(i)")


@contextmanager
def started(kernel: str) -> Iterator[tuple[BlockingKernelClient, float]]:
    """Yields a client, and the seconds from the launch to the result of a first cell."""
    manager = KernelManager(kernel_name=kernel)
    start = time.perf_counter()
    manager.start_kernel(stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    client.start_channels(hb=False)
    try:
        client.kernel_info(reply=True, timeout=TIMEOUT)
        client.get_iopub_msg(timeout=TIMEOUT)
        timed(client, "1 + 1", "2")
        yield client, time.perf_counter() - start
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def timed(client: BlockingKernelClient, code: str, expected: str) -> float:
    """Returns the seconds until a cell's output, its idle and its reply have all arrived."""
    shown = []
    start = time.perf_counter()
    request = client.execute(code)
    content: dict[str, Any] = {}
    while content.get("execution_state") != "idle":
        message = client.get_iopub_msg(timeout=TIMEOUT)
        content = message["content"] if message["parent_header"].get("msg_id") == request else {}
        if content.get("name") != "stderr":  # IPython warns there when its output cache fills.
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
    reply = client.get_shell_msg(timeout=TIMEOUT)["content"]
    seconds = time.perf_counter() - start
    if reply["status"] != "ok" or "".join(shown) != expected:
        raise RuntimeError(f"{code!r} gave {reply} and {''.join(shown)[:200]!r}")
    return seconds


def measure(language: Language) -> dict[str, float]:
    """Returns median seconds, by case."""
    starts = []
    for _ in range(STARTS):
        with started(language.kernel) as (_, seconds):
            starts.append(seconds)
    with started(language.kernel) as (client, _):
        trivial = [timed(client, "1 + 1", "2") for _ in range(SAMPLE)]
        cells = [timed(client, language.cell.format(n=n), str(n + 1)) for n in range(CELLS)]
        lines = "".join(f"{i}\n" for i in range(PRINTS))
        prints = [timed(client, language.prints, lines) for _ in range(5)]
    return {
        "start-up, to a first result": statistics.median(starts),
        "trivial cell": statistics.median(trivial),
        f"first {SAMPLE} declaring cells": statistics.median(cells[:SAMPLE]),
        f"last {SAMPLE} of {CELLS:,}": statistics.median(cells[-SAMPLE:]),
        f"{PRINTS:,} prints": statistics.median(prints),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", nargs="?", default="kiln", help="the program to time")
    program = parser.parse_args().kiln
    with tempfile.TemporaryDirectory() as data:
        os.environ["JUPYTER_DATA_DIR"] = os.environ["JUPYTER_PATH"] = os.environ["IPYTHONDIR"] = data
        subprocess.run([program, "install"], check=True, stdout=subprocess.DEVNULL)
        ours, theirs = measure(GO), measure(PYTHON)
    print("| Case | kiln, ms | ipykernel, ms | Ratio |\n|---|---|---|---|")
    for case, seconds in ours.items():
        print(f"| {case} | {seconds * 1e3:.2f} | {theirs[case] * 1e3:.2f} | {seconds / theirs[case]:.2f} |")


if __name__ == "__main__":
    main()
