"""Writes cifar.safetensors: what diffusers computes with google/ddpm-cifar10-32, which it downloads."""

from pathlib import Path

import torch
from diffusers import DDIMPipeline
from safetensors.torch import save_file


@torch.no_grad()
def main() -> None:
    pipeline = DDIMPipeline.from_pretrained("google/ddpm-cifar10-32")
    noise = torch.randn(1, 3, 32, 32, generator=torch.manual_seed(3))
    drawn = pipeline(generator=torch.manual_seed(3), num_inference_steps=10, output_type="np").images
    image = torch.from_numpy(drawn).permute(0, 3, 1, 2) * 2 - 1
    tensors = {"noise": noise, "output": pipeline.unet(noise, 500).sample, "image": image}
    save_file({name: t.contiguous() for name, t in tensors.items()}, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
