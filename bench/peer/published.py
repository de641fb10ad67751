"""diffusers' own models at full size, with random weights. bench.py times them.

The two that are not trained hold bfloat16 weights, which is PyTorch's fastest way.
"""

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, UNet2DConditionModel, UNet2DModel
from torch import Tensor, nn
from workload import DEVICE, Workload, placed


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


def frozen(model: nn.Module) -> nn.Module:
    return placed(model).to(torch.bfloat16).requires_grad_(False)


def noise(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device=DEVICE, dtype=dtype)


def stable_diffusion_step() -> Workload:
    """Stable Diffusion 1.5's UNet in one guided step of one 512x512 image."""
    with torch.device(DEVICE):
        net = frozen(stable_diffusion_unet())
    x, text, t = noise(2, 4, 64, 64), noise(2, 77, 768), torch.full((2,), 500.0, device=DEVICE)
    return None, lambda: net(x, t, text, return_dict=False)[0]


def decode_latents() -> Workload:
    """Stable Diffusion's VAE decoding one 512x512 image."""
    net, z = frozen(stable_diffusion_vae()), noise(1, 4, 64, 64)
    return None, lambda: net.decode(z, return_dict=False)[0]


def cifar_loss() -> Workload:
    """A training step of the CIFAR-10 DDPM on 128 images."""
    net = placed(cifar_unet())
    x, t = noise(128, 3, 32, 32, dtype=torch.float32), torch.randint(1000, (128,), device=DEVICE)
    return net, lambda: F.mse_loss(net(x, t, return_dict=False)[0].float(), x)


WORKLOADS = {"sd15": stable_diffusion_step, "vae": decode_latents, "ddpm": cifar_loss}
