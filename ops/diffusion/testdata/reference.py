"""Writes reference.safetensors: the schedules, targets and samples of diffusers, on a toy model."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from diffusers import (
    DDIMScheduler,
    DDPMScheduler,
    DPMSolverMultistepScheduler,
    EulerDiscreteScheduler,
    HeunDiscreteScheduler,
)
from diffusers.training_utils import compute_snr
from safetensors.torch import save_file
from torch import Tensor

START = torch.linspace(-2, 2, 24).view(2, 3, 2, 2)
PREDICTIONS = {"noise": "epsilon", "v": "v_prediction", "clean": "sample"}
SCHEDULES: dict[str, dict[str, Any]] = {
    "linear": {},
    "scaled linear": {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
    "cosine": {"beta_schedule": "squaredcos_cap_v2"},
    "sigmoid": {"beta_schedule": "sigmoid"},
    "linear, zero terminal SNR": {"rescale_betas_zero_snr": True},
}
# DDIM is right in diffusers only where the steps are even, as 10 trailing ones of 1,000 are.
SAMPLERS: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
    "ddim": (DDIMScheduler, {"clip_sample": False}, {}),
    "ddim clipped": (DDIMScheduler, {}, {"use_clipped_model_output": True}),
    "ddim eta": (DDIMScheduler, {"clip_sample": False}, {"eta": 0.5}),
    "ddim zero snr": (DDIMScheduler, {"clip_sample": False, "rescale_betas_zero_snr": True}, {}),
    "ddpm": (DDPMScheduler, {}, {}),
    "euler": (EulerDiscreteScheduler, {}, {}),
    "euler karras": (EulerDiscreteScheduler, {"use_karras_sigmas": True, "timestep_spacing": "linspace"}, {}),
    "heun": (HeunDiscreteScheduler, {"beta_start": 1e-4, "beta_end": 0.02}, {}),
    "dpmsolver": (DPMSolverMultistepScheduler, {}, {}),
}


def model(x: Tensor, t: Tensor) -> Tensor:
    return x * (0.5 + t / 2000) + 0.1 * (1 - t / 1000) * (3 * x).sin()


def sample(scheduler: Any, options: dict[str, Any]) -> Tensor:
    """Fresh noise is all ones, since kiln's generator is not PyTorch's."""
    scheduler.set_timesteps(10)
    in_sigmas = isinstance(scheduler, EulerDiscreteScheduler | HeunDiscreteScheduler)
    x = START * (1 + scheduler.sigmas[0] ** 2) ** 0.5 if in_sigmas else START
    with patch("torch.randn", lambda shape, **_: torch.ones(shape)):
        for t in scheduler.timesteps:
            x = scheduler.step(model(scheduler.scale_model_input(x, t), t), t, x, **options).prev_sample
    return x


def main() -> None:
    saved = {f"{name}/alpha bar": DDPMScheduler(**config).alphas_cumprod for name, config in SCHEDULES.items()}
    linear, t, noise = DDPMScheduler(), torch.tensor([3, 640]), START.cos()
    saved["noised"], saved["velocity"] = linear.add_noise(START, noise, t), linear.get_velocity(START, noise, t)
    saved["snr"] = compute_snr(linear, t)
    for name, (kind, config, options) in SAMPLERS.items():
        for short, prediction in PREDICTIONS.items():
            if (name, short) != ("ddim zero snr", "noise"):
                scheduler = kind(**{"timestep_spacing": "trailing", "prediction_type": prediction, **config})
                saved[f"{name}/{short}"] = sample(scheduler, options)
    karras = EulerDiscreteScheduler(use_karras_sigmas=True)
    karras.set_timesteps(10)
    saved["karras sigmas"], saved["karras timesteps"] = karras.sigmas[:-1], karras.timesteps
    save_file({k: v.contiguous() for k, v in saved.items()}, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
