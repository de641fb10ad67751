"""Times PyTorch on the project's benchmark workloads, one JSON line each.

usage: bench.py [--wait] WORKLOAD:PRECISION:MODE ...     for example unet:bf16:compile
  WORKLOAD   a key of WORKLOADS; or ops or tiny, with no further parts
  PRECISION  fp32, tf32 or bf16 (autocast, float32 master weights)
  MODE       eager, graph (eager, captured as one CUDA graph), compile, or compile-graph (both)
  --wait     once a case is compiled, print an empty line and wait for one before timing it

peak_gib is that of eager steps in every mode.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import written
from models import GPT2, UNet, autoencoder
from torch import Tensor
from workload import DEVICE, NHWC, Workload, placed

Step = Callable[[], object]
Line = dict[str, Any]
# A Timer is a case that has been compiled.
Timer = Callable[[], list[Line]]


def sync() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def median_ms(step: Step, calls: int) -> float:
    rounds = []
    for _ in range(5):
        sync()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        sync()
        rounds.append((time.perf_counter() - start) * 1e3 / calls)
    return statistics.median(rounds)


def captured(step: Step) -> Step:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def diffusion_loss(batch: int, channels: int, size: int, c_model: int) -> Workload:
    model = placed(UNet(channels, c_model, channels))
    x0 = torch.randn(batch, channels, size, size, device=DEVICE).contiguous(memory_format=NHWC)
    alpha_bar = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000, device=DEVICE), 0)

    def loss() -> Tensor:
        t = torch.randint(1000, (batch,), device=DEVICE)
        a, noise = alpha_bar[t].view(-1, 1, 1, 1), torch.randn_like(x0)
        return F.mse_loss(model(a.sqrt() * x0 + (1 - a).sqrt() * noise, t.float()).float(), noise)

    return model, loss


def denoise() -> Workload:
    model = placed(UNet()).requires_grad_(False)
    x = torch.randn(16, 3, 64, 64, device=DEVICE).contiguous(memory_format=NHWC)
    t = torch.full((16,), 500.0, device=DEVICE)
    return None, lambda: model(x, t)


def language_loss(batch: int, length: int) -> Workload:
    model = GPT2(vocab=50304).to(DEVICE)  # no slice of the padding: PyTorch's fastest case
    x, y = torch.randint(50257, (2, batch, length), device=DEVICE)
    return model, lambda: F.cross_entropy(model(x).flatten(0, 1), y.flatten())


def reconstruction_loss() -> Workload:
    model = placed(autoencoder())
    x = torch.rand(64, 3, 32, 32, device=DEVICE).contiguous(memory_format=NHWC)
    return model, lambda: F.mse_loss(model(x).float(), x)


def from_diffusers(name: str) -> Workload:
    import published  # Only these workloads need diffusers.

    return published.WORKLOADS[name]()


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "unet": lambda: diffusion_loss(32, 3, 64, 64),
    "unet-small": lambda: diffusion_loss(8, 1, 32, 32),
    "sample": denoise,
    "gpt2": lambda: language_loss(16, 1024),
    "gpt2-small": lambda: language_loss(4, 64),
    "autoencoder": reconstruction_loss,
    "dit": written.dit,
    "llama": written.llama,
    "resnet": written.resnet,
    "convnext": written.convnext,
    "encoder": written.encoder,
    "sd15": lambda: from_diffusers("sd15"),
    "vae": lambda: from_diffusers("vae"),
    "ddpm": lambda: from_diffusers("ddpm"),
}


def prepare_model(case: str) -> Timer:
    workload, precision, mode = case.split(":")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    model, eager = WORKLOADS[workload]()
    forward = torch.compile(eager) if "compile" in mode else eager
    optimizer = None
    if model is not None:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True, capturable="graph" in mode)

    def step(forward: Callable[[], Tensor] = forward) -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            out = forward()
        if optimizer:
            out.backward()
            optimizer.step()
            optimizer.zero_grad()

    start = time.perf_counter()
    step()
    sync()
    line: Line = {"case": case, "first_step_s": round(time.perf_counter() - start, 2)}

    def timer() -> list[Line]:
        if DEVICE == "cuda":
            step(eager)
            torch.cuda.reset_peak_memory_stats()
            step(eager)
            line["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
        run = captured(step) if "graph" in mode else step
        run()
        return [{**line, "ms": round(median_ms(run, 10 if DEVICE == "cuda" else 1), 3)}]

    return timer


def time_op(fn: Callable[..., Any], args: list[Tensor], upstream: list[Tensor]) -> dict[str, float]:
    with torch.no_grad():
        forward = median_ms(captured(lambda: fn(*args)), 50)
    both = median_ms(captured(lambda: torch.autograd.grad(fn(*args), args, upstream)), 50)
    return {"forward_ms": round(forward, 4), "both_ms": round(both, 4)}


def prepare_ops() -> Timer:
    """Device time of single bf16 ops, forward and forward + backward, without launch gaps."""

    def rand(*shape: int) -> Tensor:
        t = torch.randn(*shape, device=DEVICE, dtype=torch.bfloat16)
        return (t.contiguous(memory_format=NHWC) if len(shape) == 4 and shape[2] == shape[3] else t).requires_grad_()

    cases: dict[str, tuple[Callable[..., Any], list[Any]]] = {
        "groupnorm+silu 32x192x64x64": (
            lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), [(32, 192, 64, 64), (192,), (192,)]),
        "instancenorm 32x192x64x64": (
            lambda x, w, b: F.instance_norm(x, weight=w, bias=b), [(32, 192, 64, 64), (192,), (192,)]),
        "residual+layernorm 32768x768": (
            lambda x, y, w, b: (s := x + y, F.layer_norm(s, (768,), w, b)), [(32768, 768)] * 2 + [(768,)] * 2),
        "conv3x3 32x192x64x64->64": (
            lambda x, w, b: F.conv2d(x, w, b, padding=1), [(32, 192, 64, 64), (64, 192, 3, 3), (64,)]),
        "causal attention 16x12x1024x64": (
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [(16, 12, 1024, 64)] * 3),
    }  # fmt: skip
    runs = []
    for name, (op, shapes) in cases.items():
        for mode, fn in (("eager", op), ("compile", torch.compile(op))):
            args = [rand(*shape) for shape in shapes]
            with torch.no_grad():
                out = fn(*args)
                upstream = [torch.randn_like(o) for o in (out if isinstance(out, tuple) else [out])]
            torch.autograd.grad(fn(*args), args, upstream)
            runs.append(({"case": name, "mode": mode}, fn, args, upstream))
    return lambda: [{**line, **time_op(fn, args, upstream)} for line, fn, args, upstream in runs] + time_tiny_op()


def time_tiny_op() -> list[Line]:
    tiny = torch.ones(16, device=DEVICE)
    return [{"case": "one tiny eager op", "us": round(1e3 * median_ms(lambda: tiny + tiny, 2000), 2)}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wait", action="store_true")
    parser.add_argument("cases", nargs="+")
    arguments = parser.parse_args()
    cudnn = torch.backends.cudnn
    for case in arguments.cases:
        # cuDNN must time its plans when the GPU is free. Those that it picks while compiling are
        # cached as deterministic ones, so they are not used again.
        cudnn.benchmark, cudnn.deterministic = False, True
        timer = time_tiny_op if case == "tiny" else prepare_ops() if case == "ops" else prepare_model(case)
        cudnn.benchmark, cudnn.deterministic = True, False
        if arguments.wait:
            torch.cuda.empty_cache()
            print(flush=True)
            input()
        for line in timer():
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
