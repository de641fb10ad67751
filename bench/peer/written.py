"""The twins of the models that _cells declares as a user would. bench.py times them."""

import math

import torch
import torch.nn.functional as F
from models import timestep_embedding
from torch import Tensor, nn
from workload import DEVICE, NHWC, Workload, placed


def split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, 64)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (scale + 1) + shift


class DiTBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ada = nn.Linear(width, 6 * width)
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        m = self.ada(F.silu(condition)).unsqueeze(1).chunk(6, 2)
        q, k, v = self.qkv(modulate(x, m[0], m[1])).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + m[2] * self.proj(join_heads(F.scaled_dot_product_attention(q, k, v)))
        return x + m[5] * self.mlp(modulate(x, m[3], m[4]))


class DiT(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patch = nn.Conv2d(4, width, 2, stride=2)
        self.position = 0.02 * torch.randn(256, width, device=DEVICE)
        self.time = nn.Sequential(nn.Linear(256, width), nn.SiLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(DiTBlock(width) for _ in range(12))
        self.ada = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, 16)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        condition = self.time(timestep_embedding(t, 256, 10000))
        h = self.patch(x).flatten(2).transpose(1, 2) + self.position
        for block in self.blocks:
            h = block(h, condition)
        shift, scale = self.ada(F.silu(condition)).unsqueeze(1).chunk(2, 2)
        patches = self.out(modulate(h, shift, scale)).view(-1, 16, 16, 2, 2, 4)
        return patches.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)


def dit() -> Workload:
    net, x0 = placed(DiT(768)), torch.randn(64, 4, 32, 32, device=DEVICE)

    def loss() -> Tensor:
        t, noise = torch.rand(len(x0), device=DEVICE), torch.randn_like(x0)
        share = t.view(-1, 1, 1, 1)
        return F.mse_loss(net(x0 * (1 - share) + noise * share, 1000 * t).float(), noise - x0)

    return net, loss


class LlamaBlock(nn.Module):
    def __init__(self, width: int, angles: Tensor) -> None:
        super().__init__()
        self.cos, self.sin = angles.cos(), angles.sin()
        self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 3, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, width * 8 // 3, bias=False) for _ in range(2))
        self.down = nn.Linear(width * 8 // 3, width, bias=False)

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = self.rotate(split_heads(self.q(h))), self.rotate(split_heads(self.k(h))), split_heads(self.v(h))
        a = F.scaled_dot_product_attention(q, k.repeat_interleave(3, 1), v.repeat_interleave(3, 1), is_causal=True)
        x = x + self.o(join_heads(a))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def predicting_tokens(layers: list[nn.Module], vocab: int, width: int, batch: int, length: int) -> Workload:
    net = nn.Sequential(nn.Embedding(vocab, width), *layers).to(DEVICE)
    x, y = torch.randint(vocab, (2, batch, length), device=DEVICE)
    return net, lambda: F.cross_entropy(net(x).flatten(0, 1), y.flatten())


def llama() -> Workload:
    width, vocab, length = 768, 32000, 1024
    rates = torch.exp(-math.log(10000) / 32 * torch.arange(32, device=DEVICE))
    angles = torch.outer(torch.arange(length, device=DEVICE), rates).repeat(1, 2)
    blocks = [LlamaBlock(width, angles) for _ in range(12)]
    return predicting_tokens(
        [*blocks, nn.RMSNorm(width), nn.Linear(width, vocab, bias=False)], vocab, width, 16, length
    )


class SpelledNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * self.gain + self.shift


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = SpelledNorm(width), SpelledNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        scores = split_heads(self.q(x)) @ split_heads(self.k(x)).mT / 8
        a = F.dropout(scores.softmax(-1), 0.1) @ split_heads(self.v(x))
        x = self.norm1(x + F.dropout(self.o(join_heads(a)), 0.1))
        h = self.up(x)
        h = 0.5 * h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
        return self.norm2(x + F.dropout(self.down(h), 0.1))


def encoder() -> Workload:
    width, vocab = 512, 8192
    return predicting_tokens([*(EncoderBlock(width) for _ in range(8)), nn.Linear(width, vocab)], vocab, width, 64, 128)


def classifying(layers: list[nn.Module], width: int, classes: int, batch: int, size: int) -> Workload:
    net = placed(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)))
    x = torch.randn(batch, 3, size, size, device=DEVICE).contiguous(memory_format=NHWC)
    y = torch.randint(classes, (batch,), device=DEVICE)
    return net, lambda: F.cross_entropy(net(x), y)


def conv_norm(c_in: int, c_out: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(c_out))


class BasicBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_norm(c_in, c_out, 3, c_out // c_in), nn.ReLU(), conv_norm(c_out, c_out, 3, 1))
        self.skip = nn.Identity() if c_in == c_out else conv_norm(c_in, c_out, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.skip(x))


def resnet() -> Workload:
    blocks = [BasicBlock(64 << max(i - 1, 0) // 2, 64 << i // 2) for i in range(8)]
    return classifying([conv_norm(3, 64, 3, 1), nn.ReLU(), *blocks], 512, 10, 512, 32)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, c, 7, padding=3, groups=c)
        self.mlp = nn.Sequential(nn.LayerNorm(c), nn.Linear(c, 4 * c), nn.GELU(), nn.Linear(4 * c, c))
        self.gain = nn.Parameter(torch.full((c,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.mlp(self.conv(x).permute(0, 2, 3, 1)) * self.gain).permute(0, 3, 1, 2)


def convnext() -> Workload:
    layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, stride=4), ChannelNorm(96)]
    for stage, depth in enumerate((3, 3, 9, 3)):
        c = 96 << stage
        if stage > 0:
            layers += [ChannelNorm(c // 2), nn.Conv2d(c // 2, c, 2, stride=2)]
        layers += [ConvNeXtBlock(c) for _ in range(depth)]
    return classifying(layers, 768, 1000, 64, 224)
