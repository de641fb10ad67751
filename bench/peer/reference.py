"""Writes float64 PyTorch results for whole models, as .npz files: reference.py OUT_DIR

The tests read them from ops/models/testdata. Weights and inputs come from `uniform`,
so a test rebuilds them and stores none.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from models import GPT2, UNet, autoencoder
from torch import Tensor, nn

STEPS = 5
Arrays = dict[str, Any]


def uniform(stream: int, *shape: int) -> Tensor:
    """Values in [-1, 1): element i is the top 24 bits of splitmix64((stream << 32) + i)."""
    z = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(((stream << 32) + 0x9E3779B97F4A7C15) % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return torch.from_numpy((z >> np.uint64(40)).astype(np.float64) / 2**23 - 1).view(shape)


def fill(model: nn.Module, params: list[nn.Parameter], first_stream: int = 1000) -> None:
    """Parameter k, in checkpoint order, is stream 1000 + k: scaled by sqrt(3 / fan-in) if it has
    two or more axes, else by 0.1; a norm's weight has 1 added. Values are rounded to float32."""
    norms = (torch.nn.GroupNorm, torch.nn.LayerNorm)
    gains = {id(m.weight) for m in model.modules() if isinstance(m, norms)}
    for k, p in enumerate(params):
        scale = math.sqrt(3 / p[0].numel()) if p.dim() > 1 else 0.1
        p.data.copy_((uniform(first_stream + k, *p.shape) * scale + (id(p) in gains)).float())


def train(params: list[nn.Parameter], forward: Callable[[], tuple[Tensor, Tensor]]) -> Arrays:
    """The first output, each parameter's first gradient norm, and the losses of STEPS AdamW steps on one batch."""
    optimizer = torch.optim.AdamW(params, lr=1e-4, betas=(0.9, 0.999), eps=1e-8, weight_decay=0)
    result, losses = {}, []
    for step in range(STEPS):
        out, loss = forward()
        optimizer.zero_grad()
        loss.backward()
        if step == 0:
            result["output"] = out.detach().float().contiguous().numpy()
            result["grad_norms"] = np.array([torch.linalg.vector_norm(p.grad).item() for p in params])
        losses.append(loss.item())
        optimizer.step()
    return {**result, "losses": np.array(losses)}


def unet(c_model: int, channels: int, size: int, timesteps: list[int]) -> Arrays:
    model = UNet(channels, c_model, channels, max_period=1000).double()
    params = list(model.parameters())
    fill(model, params)
    x, target = (uniform(s, len(timesteps), channels, size, size) for s in (1, 2))
    t = torch.tensor(timesteps, dtype=torch.float64)
    return train(params, lambda: (out := model(x, t), F.mse_loss(out, target)))


def gpt2() -> Arrays:
    model = GPT2(max_t=32, vocab=203, padded=256, layers=2, heads=4, c=64).double()
    params = model.checkpoint_order()
    fill(model, params)
    tokens = ((uniform(1, 2, 25) + 1) / 2 * 203).long()
    x, y = tokens[:, :-1], tokens[:, 1:]
    return train(params, lambda: (out := model(x), F.cross_entropy(out.flatten(0, 1), y.flatten())))


def reconstruction() -> Arrays:
    model = autoencoder().double()
    params = list(model.parameters())
    fill(model, params)
    x = uniform(1, 2, 3, 16, 16)
    return train(params, lambda: (out := model(x), F.mse_loss(out, x)))


CASES: dict[str, Callable[[], Arrays]] = {
    "unet": lambda: unet(64, 3, 64, [17, 803]),
    "unet-small": lambda: unet(32, 1, 16, [0, 999]),
    "gpt2": gpt2,
    "autoencoder": reconstruction,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        result = case()
        np.savez(Path(sys.argv[1]) / f"{name}.npz", **result)
        print(name, result["losses"], flush=True)
