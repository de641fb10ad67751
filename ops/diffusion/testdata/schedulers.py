"""Writes schedulers.safetensors: what diffusers' schedulers make of a toy model, and their configurations."""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import diffusers
import torch
from diffusers import (
    DDIMInverseScheduler,
    EDMEulerScheduler,
    FlowMatchEulerDiscreteScheduler,
    FlowMatchHeunDiscreteScheduler,
)
from reference import START, model
from safetensors.torch import save_file
from torch import Tensor

STEPS = (1, 7, 10)
SD: dict[str, Any] = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1}
V: dict[str, Any] = {"prediction_type": "v_prediction"}
ZERO_SNR: dict[str, Any] = {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing", **V}
SPACINGS: list[dict[str, Any]] = [
    {**SD, "timestep_spacing": spacing} for spacing in ("leading", "trailing", "linspace")
]
SIGMAS: list[dict[str, Any]] = [
    *SPACINGS,
    {**SD, **V},
    {**SD, "use_karras_sigmas": True},
    {**SD, "use_karras_sigmas": True, "timestep_spacing": "leading"},
]
CONFIGS: dict[str, list[dict[str, Any]]] = {
    "DDPMScheduler": [
        *SPACINGS,
        {"variance_type": "fixed_large"},
        {"beta_schedule": "sigmoid", "clip_sample_range": 0.5},
        ZERO_SNR,
    ],
    "DDIMScheduler": [
        *SPACINGS,
        {**SD, **V, "clip_sample": False, "set_alpha_to_one": False},
        {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "sample"},
        {"num_train_timesteps": 20, "trained_betas": [0.01 * t for t in range(1, 21)]},
        ZERO_SNR,
    ],
    "PNDMScheduler": [
        {**config, "skip_prk_steps": True} for config in [*SPACINGS, {**SD, **V}, {"set_alpha_to_one": True}]
    ],
    "EulerDiscreteScheduler": [*SIGMAS, ZERO_SNR],
    "EulerAncestralDiscreteScheduler": [*SPACINGS, ZERO_SNR],
    "HeunDiscreteScheduler": SIGMAS,
    "LMSDiscreteScheduler": [*SPACINGS, {**SD, **V}, {**SD, "use_karras_sigmas": True}],
    "DPMSolverMultistepScheduler": [*SIGMAS, {"solver_order": 1}, ZERO_SNR],
}


def sample(scheduler: Any, steps: int) -> Tensor:
    """Fresh noise is all ones, since kiln's generator is not PyTorch's."""
    scheduler.set_timesteps(steps)
    x = START * scheduler.init_noise_sigma
    with patch("torch.randn", lambda shape, **_: torch.ones(shape)):
        for t in scheduler.timesteps:
            x = scheduler.step(model(scheduler.scale_model_input(x, t), t), t, x).prev_sample
    return x


def flow(scheduler: Any) -> Tensor:
    """Five even steps, shifted by 3."""
    x = START
    for t in scheduler.timesteps:
        x = scheduler.step(model(x, t), t, x).prev_sample
    return x


def edm() -> Tensor:
    """kiln's timestep is linear in EDM's c_noise, and its noise has a deviation of 1 once preconditioned."""
    scheduler = EDMEulerScheduler()
    scheduler.set_timesteps(10)
    first, last = scheduler.timesteps[0], scheduler.timesteps[-1]
    x = START * (80**2 + 0.5**2) ** 0.5
    for t in scheduler.timesteps:
        x = scheduler.step(
            model(scheduler.scale_model_input(x, t), 1000 * (t - last) / (first - last)), t, x
        ).prev_sample
    return x


def invert(prediction: str) -> Tensor:
    scheduler = DDIMInverseScheduler(clip_sample=False, prediction_type=prediction)
    scheduler.config.steps_offset = 1
    scheduler.set_timesteps(10)
    x = START / 2
    for t in scheduler.timesteps:
        x = scheduler.step(model(x, t), t, x, return_dict=False)[0]
    return x


def main() -> None:
    saved, metadata = {}, {}
    for name, configs in CONFIGS.items():
        for i, config in enumerate(configs):
            saved[f"{name} {i}"] = torch.stack([sample(getattr(diffusers, name)(**config), steps) for steps in STEPS])
            metadata[f"{name} {i}"] = json.dumps({"_class_name": name, **config})
    euler, heun = (
        FlowMatchEulerDiscreteScheduler(shift=3),
        FlowMatchHeunDiscreteScheduler(num_train_timesteps=1000, shift=3),
    )
    euler.set_timesteps(sigmas=[1, 0.8, 0.6, 0.4, 0.2])
    heun.sigma_min = 0.2
    heun.set_timesteps(5)
    saved |= {"flow euler": flow(euler), "flow heun": flow(heun), "edm euler": edm()}
    saved |= {"inverted noise": invert("epsilon"), "inverted v": invert("v_prediction")}
    save_file(
        {k: v.float().contiguous() for k, v in saved.items()}, Path(__file__).with_suffix(".safetensors"), metadata
    )


if __name__ == "__main__":
    main()
