"""Writes layers.safetensors: PyTorch's weights, inputs, output and input gradient for each layer."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn


class ResBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.norm1 = nn.GroupNorm(2, c_in)
        self.conv1 = nn.Conv2d(c_in, c_out, 3, padding=1)
        self.emb = nn.Linear(5, c_out)
        self.norm2 = nn.GroupNorm(2, c_out)
        self.conv2 = nn.Conv2d(c_out, c_out, 3, padding=1)
        self.skip = nn.Conv2d(c_in, c_out, 1) if c_in != c_out else nn.Identity()

    def resample(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 2) if self.scale < 1 else F.interpolate(x, scale_factor=self.scale)

    def forward(self, x: Tensor, emb: Tensor) -> Tensor:
        h = self.conv1(self.resample(F.silu(self.norm1(x)))) + self.emb(F.silu(emb))[:, :, None, None]
        return self.conv2(F.silu(self.norm2(h))) + self.skip(self.resample(x))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    q, k, v = (x.unflatten(-1, (3, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(12, 36)
        self.proj = nn.Linear(12, 12)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.proj(attend(q, k, v, mask, causal=mask is None))


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.proj = (nn.Linear(n, 12) for n in (12, 7, 7, 12))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.proj(attend(self.q(x), self.k(context), self.v(context), None, causal=False))


class ChannelsLast(nn.InstanceNorm3d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(-1, 1)).movedim(1, -1)


IMAGE = (2, 4, 7, 6)
CASES: dict[str, tuple[nn.Module, list[tuple[int, ...]]]] = {
    "linear": (nn.Linear(5, 3), [(2, 4, 5)]),
    "conv": (nn.Conv2d(4, 6, 3, padding="same"), [IMAGE]),
    "conv even": (nn.Conv2d(4, 6, 4, padding="same"), [IMAGE]),
    "conv dilated": (nn.Conv2d(4, 6, 3, padding="same", dilation=2, groups=2, bias=False), [IMAGE]),
    "conv strided": (nn.Conv2d(4, 6, 4, stride=2, padding=1), [IMAGE]),
    "conv valid": (nn.Conv2d(4, 6, 3), [IMAGE]),
    "conv1d": (nn.Conv1d(4, 6, 2, padding="same"), [(2, 4, 9)]),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2), [IMAGE]),
    "group norm": (nn.GroupNorm(2, 4, eps=0.1), [IMAGE]),
    "layer norm": (nn.LayerNorm(6), [IMAGE]),
    "rms norm": (nn.RMSNorm(6), [IMAGE]),
    "instance norm": (nn.InstanceNorm1d(4), [(2, 4, 9)]),
    "instance norm last": (ChannelsLast(4, affine=True), [(2, 3, 2, 5, 4)]),
    "batch norm": (nn.BatchNorm2d(4, momentum=0.3), [IMAGE]),
    "sequential": (
        nn.Sequential(
            *(nn.Conv2d(4, 4, 1), nn.GELU(), nn.Upsample(scale_factor=2, mode="bilinear"), nn.MaxPool2d(3, 2, 1)),
            *(nn.GELU("tanh"), nn.Upsample(scale_factor=2), nn.SiLU(), nn.AvgPool2d(3), nn.Sigmoid(), nn.Flatten()),
            *(nn.Linear(64, 9), nn.Tanh(), nn.ReLU()),
        ),
        [IMAGE],
    ),
    "resblock": (ResBlock(4, 6, 1), [IMAGE, (2, 5)]),
    "resblock up": (ResBlock(4, 4, 2), [IMAGE, (2, 5)]),
    "resblock down": (ResBlock(4, 6, 0.5), [IMAGE, (2, 5)]),
    "causal attention": (SelfAttention(), [(2, 5, 12)]),
    "masked attention": (SelfAttention(), [(2, 5, 12), (2, 1, 5, 5)]),
    "cross attention": (CrossAttention(), [(2, 5, 12), (2, 3, 7)]),
}


def main() -> None:
    torch.manual_seed(0)
    saved = {}
    for name, (module, shapes) in CASES.items():
        for p in module.parameters():
            nn.init.normal_(p, std=0.4)
        saved |= {f"{name}/state/{key}": value.clone() for key, value in module.state_dict().items()}
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        output = module(*inputs)
        output.sin().sum().backward()
        saved |= {f"{name}/input{i}": x for i, x in enumerate(inputs)}
        saved |= {f"{name}/output": output, f"{name}/gradient": inputs[0].grad}
        if name == "batch norm":
            saved[f"{name}/eval"] = module.eval()(*inputs)
    save_file({k: v.detach().contiguous() for k, v in saved.items()}, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
