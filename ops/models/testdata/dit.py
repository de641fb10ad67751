"""Writes dit.safetensors: a small DiT from timm's layers and diffusers' positions, its output and gradient norms."""

import json
from pathlib import Path

import torch
from diffusers.models.embeddings import get_2d_sincos_pos_embed, get_timestep_embedding
from safetensors.torch import save_file
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

WIDTH, HEADS, PATCH, CHANNELS, OUT_CHANNELS, CLASSES = 8, 2, 2, 3, 5, 4


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return layer_norm(x, (WIDTH,), eps=1e-6) * (1 + scale) + shift


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.modulation, self.attention = nn.Linear(WIDTH, 6 * WIDTH), Attention(WIDTH, HEADS, qkv_bias=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor, c: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(silu(c))[:, None].chunk(6, 2)
        x = x + gate * self.attention(modulated(x, shift, scale))
        return x + mlp_gate * self.mlp(modulated(x, mlp_shift, mlp_scale))


class DiT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(CHANNELS, WIDTH, PATCH, PATCH)
        self.time = nn.Sequential(nn.Linear(256, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.add_module("class", nn.Embedding(CLASSES + 1, WIDTH))
        self.blocks = nn.ModuleList([Block(), Block()])
        self.modulation, self.out = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, PATCH * PATCH * OUT_CHANNELS)

    def forward(self, x: Tensor, t: Tensor, labels: Tensor) -> Tensor:
        c = self.time(get_timestep_embedding(t, 256, True, 0)) + self.get_submodule("class")(labels)
        rows, columns = x.shape[2] // PATCH, x.shape[3] // PATCH
        grid = get_2d_sincos_pos_embed(WIDTH, columns, base_size=columns, output_type="pt").float()
        h = self.patches(x).flatten(2).transpose(1, 2) + grid[: rows * columns]
        for block in self.blocks:
            h = block(h, c)
        h = self.out(modulated(h, *self.modulation(silu(c))[:, None].chunk(2, 2)))
        patches = h.reshape(-1, rows, columns, PATCH, PATCH, OUT_CHANNELS)
        return torch.einsum("nhwpqc->nchpwq", patches).reshape(-1, OUT_CHANNELS, *x.shape[2:])


def main() -> None:
    torch.manual_seed(0)
    net = DiT()
    inputs = {"x": torch.randn(2, CHANNELS, 4, 6), "t": torch.tensor([3.5, 641]), "labels": torch.tensor([1, CLASSES])}
    y = net(**inputs)
    y.square().mean().backward()
    norms = {name: p.grad.norm().item() for name, p in net.named_parameters()}
    tensors = {**net.state_dict(), **inputs, "y": y.detach().contiguous()}
    save_file(tensors, Path(__file__).with_suffix(".safetensors"), {"gradients": json.dumps(norms)})


if __name__ == "__main__":
    main()
