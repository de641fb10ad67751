"""Saves diffusers' models at full size, with random weights, and what they compute. Needs diffusers.

usage: published_reference.py FOLDER [MODEL ...]     where a model is sd15, vae or ddpm, by default all

Then `kiln run bench/_cells/published.go -p folder=FOLDER` compares kiln with them. The files take 2 GB.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from published import cifar_unet, stable_diffusion_unet, stable_diffusion_vae
from safetensors.torch import save_file
from torch import Tensor
from workload import DEVICE


def stable_diffusion_step(net: Any) -> dict[str, Tensor]:
    x, t, text = torch.randn(2, 4, 64, 64), torch.tensor([981, 21]), torch.randn(2, 77, 768)
    return {"x": x, "t": t, "text": text, "y": net(x, t, text).sample}


def round_trip(net: Any) -> dict[str, Tensor]:
    x, z = torch.randn(1, 3, 512, 512), torch.randn(1, 4, 64, 64)
    return {"x": x, "mean": net.encode(x).latent_dist.mean, "z": z, "y": net.decode(z).sample}


def training_step(net: Any) -> dict[str, Tensor]:
    """In float64, since PyTorch's float32 gradient is itself off by 2e-4 on a CPU."""
    x, t = torch.randn(8, 3, 32, 32), torch.randint(1000, (8,))
    with torch.enable_grad():
        y = net.double()(x.double(), t).sample
        (y - x).square().mean().backward()
    return {"x": x, "t": t, "y": y.float(), "gradient": net.conv_in.weight.grad.float()}


MODELS = {
    "sd15": (stable_diffusion_unet, stable_diffusion_step),
    "vae": (stable_diffusion_vae, round_trip),
    "ddpm": (cifar_unet, training_step),
}


def main(folder: Path, names: list[str]) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    for name in names or MODELS:
        build, run = MODELS[name]
        with torch.device(DEVICE):
            net = build().eval().half().float()  # so that the saved float16 weights are exact
            tensors = run(net)
        net.half().save_pretrained(folder / name)
        save_file(
            {key: t.detach().contiguous().cpu() for key, t in tensors.items()}, folder / name / "want.safetensors"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
