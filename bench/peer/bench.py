"""Times PyTorch on the project's benchmark workloads, one JSON line each.

usage: bench.py WORKLOAD:PRECISION:MODE ...     for example unet:bf16:compile
  WORKLOAD   unet, unet-small, sample, gpt2, gpt2-small, autoencoder, or ops (no further parts)
  PRECISION  fp32, tf32 or bf16 (autocast, float32 master weights)
  MODE       eager, graph (eager, captured as one CUDA graph), compile, or compile-graph (both)
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from models import GPT2, UNet, autoencoder
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NHWC = torch.channels_last
Step = Callable[[], object]
Workload = tuple[nn.Module | None, Callable[[], Tensor]]


def placed(model: nn.Module) -> nn.Module:
    return model.to(DEVICE, memory_format=NHWC)  # type: ignore[call-overload]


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


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "unet": lambda: diffusion_loss(32, 3, 64, 64),
    "unet-small": lambda: diffusion_loss(8, 1, 32, 32),
    "sample": denoise,
    "gpt2": lambda: language_loss(16, 1024),
    "gpt2-small": lambda: language_loss(4, 64),
    "autoencoder": reconstruction_loss,
}


def bench_model(workload: str, precision: str, mode: str) -> dict[str, float]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    model, forward = WORKLOADS[workload]()
    if "compile" in mode:
        forward = torch.compile(forward)
    optimizer = None
    if model is not None:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True, capturable="graph" in mode)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            out = forward()
        if optimizer:
            out.backward()
            optimizer.step()
            optimizer.zero_grad()

    start = time.perf_counter()
    run = captured(step) if "graph" in mode else step
    run()
    sync()
    result = {"first_step_s": round(time.perf_counter() - start, 2)}
    if DEVICE == "cuda" and "graph" not in mode:
        torch.cuda.reset_peak_memory_stats()
    result["ms"] = round(median_ms(run, 10 if DEVICE == "cuda" else 1), 3)
    if DEVICE == "cuda" and "graph" not in mode:
        result["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
    return result


def time_op(fn: Callable[..., Any], args: list[Tensor], upstream: list[Tensor]) -> dict[str, float]:
    with torch.no_grad():
        forward = median_ms(captured(lambda: fn(*args)), 50)
    both = median_ms(captured(lambda: torch.autograd.grad(fn(*args), args, upstream)), 50)
    return {"forward_ms": round(forward, 4), "both_ms": round(both, 4)}


def bench_ops() -> None:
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
    torch.backends.cudnn.benchmark = True
    for name, (op, shapes) in cases.items():
        for mode, fn in (("eager", op), ("compile", torch.compile(op))):
            args = [rand(*shape) for shape in shapes]
            with torch.no_grad():
                out = op(*args)
                upstream = [torch.randn_like(o) for o in (out if isinstance(out, tuple) else [out])]
            print(json.dumps({"case": name, "mode": mode, **time_op(fn, args, upstream)}), flush=True)
    tiny = torch.ones(16, device=DEVICE)
    print(json.dumps({"case": "one tiny eager op", "us": round(1e3 * median_ms(lambda: tiny + tiny, 2000), 2)}))


if __name__ == "__main__":
    for case in sys.argv[1:]:
        if case == "ops":
            bench_ops()
        else:
            print(json.dumps({"case": case, **bench_model(*case.split(":"))}), flush=True)
