"""Times diffusers' own models at full size, with random weights, as bench.py times the others. Needs diffusers.

usage: published.py WORKLOAD:PRECISION:MODE ...     for example sd15:bf16:compile-graph
  WORKLOAD   sd15, vae or ddpm; the rest is as for bench.py

In bf16 the two models that are not trained hold bfloat16 weights, which is PyTorch's fastest way.
"""

import json
import sys

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, UNet2DConditionModel, UNet2DModel
from torch import Tensor, nn

import bench


def stable_diffusion_unet() -> UNet2DConditionModel:
    return UNet2DConditionModel(sample_size=64, cross_attention_dim=768)


def stable_diffusion_vae() -> AutoencoderKL:
    return AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )


def cifar_unet() -> UNet2DModel:
    return UNet2DModel(
        sample_size=32,
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        downsample_padding=0,
        norm_eps=1e-6,
        freq_shift=1,
        flip_sin_to_cos=False,
    )


def frozen(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    return bench.placed(model).to(dtype).requires_grad_(False)


def noise(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(*shape, device=bench.DEVICE, dtype=dtype)


def stable_diffusion_step(dtype: torch.dtype) -> bench.Workload:
    """Stable Diffusion 1.5's UNet in one guided step of one 512x512 image."""
    with torch.device(bench.DEVICE):
        net = frozen(stable_diffusion_unet(), dtype)
    x, text, t = noise(dtype, 2, 4, 64, 64), noise(dtype, 2, 77, 768), torch.full((2,), 500.0, device=bench.DEVICE)
    return None, lambda: net(x, t, text, return_dict=False)[0]


def decode_latents(dtype: torch.dtype) -> bench.Workload:
    """Stable Diffusion's VAE decoding one 512x512 image."""
    net, z = frozen(stable_diffusion_vae(), dtype), noise(dtype, 1, 4, 64, 64)
    return None, lambda: net.decode(z, return_dict=False)[0]


def cifar_loss() -> bench.Workload:
    """A training step of the CIFAR-10 DDPM on 128 images."""
    net = bench.placed(cifar_unet())
    x, t = noise(torch.float32, 128, 3, 32, 32), torch.randint(1000, (128,), device=bench.DEVICE)
    return net, lambda: F.mse_loss(net(x, t, return_dict=False)[0].float(), x)


def time_case(case: str) -> None:
    workload, precision, mode = case.split(":")
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    bench.WORKLOADS.update(
        sd15=lambda: stable_diffusion_step(dtype), vae=lambda: decode_latents(dtype), ddpm=cifar_loss
    )
    print(json.dumps({"case": case, **bench.bench_model(workload, precision, mode)}), flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        time_case(argument)
