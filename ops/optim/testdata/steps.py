"""Writes steps.safetensors: where PyTorch's optimizers take two parameters, and transformers' learning rates."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, optim
from transformers.optimization import get_cosine_with_min_lr_schedule_with_warmup

CASES: dict[str, Callable[[Tensor, Tensor], optim.Optimizer]] = {
    "adamw": lambda a, b: optim.AdamW([a, b], 0.1),
    "adamw groups": lambda a, b: optim.AdamW(
        [{"params": [a]}, {"params": [b], "lr": 0.05, "weight_decay": 0}], 0.1, (0.8, 0.9), 1e-3, 0.5
    ),
    "sgd": lambda a, b: optim.SGD([a, b], 0.1),
    "sgd groups": lambda a, b: optim.SGD(
        [{"params": [a]}, {"params": [b], "nesterov": True}], 0.1, momentum=0.9, weight_decay=0.1
    ),
}


def main() -> None:
    saved = {}
    for name, make in CASES.items():
        a, b = torch.linspace(-1, 2, 7).requires_grad_(), torch.linspace(1, 3, 3).requires_grad_()
        optimizer = make(a, b)
        for step in range(6):
            optimizer.zero_grad()
            b.requires_grad_(step != 2)
            for _ in range(2):
                (a.sin().sum() * b.square().sum()).backward()
            torch.nn.utils.clip_grad_norm_([a, b], 20)
            optimizer.step()
        saved[name] = torch.cat([a, b]).detach()
    for name, adjust in {"muon": "original", "muon matched": "match_rms_adamw"}.items():
        shapes = [(7, 3), (2, 12), (3,)]
        params = [torch.linspace(-1, 2, math.prod(s)).square().sin().reshape(s).requires_grad_() for s in shapes]
        muon = optim.Muon(params[:2], 0.05, adjust_lr_fn=adjust)
        adamw = optim.AdamW(params[2:], 0.05, weight_decay=0.1)
        start = torch.cat([p.flatten() for p in params]).detach()
        for _ in range(4):
            for p in params:
                p.grad = (5 * p.detach()).cos()
            muon.step()
            adamw.step()
        saved[name] = torch.cat([p.flatten() for p in params]).detach() - start
    schedule = get_cosine_with_min_lr_schedule_with_warmup(optim.SGD([a], 1), 4, 20, min_lr_rate=0.1)
    saved["cosine"] = torch.tensor([schedule.lr_lambdas[0](step) for step in range(4, 21)])
    save_file(saved, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
