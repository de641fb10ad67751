"""The project's three models in PyTorch, with parameters in checkpoint order."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResBlock(nn.Module):
    def __init__(self, c_in: int, c_emb: int, c_out: int) -> None:
        super().__init__()
        self.norm1 = nn.GroupNorm(32, c_in)
        self.conv1 = nn.Conv2d(c_in, c_out, 3, padding=1)
        self.emb = nn.Linear(c_emb, c_out)
        self.norm2 = nn.GroupNorm(32, c_out)
        self.conv2 = nn.Conv2d(c_out, c_out, 3, padding=1)
        self.skip = nn.Conv2d(c_in, c_out, 1) if c_in != c_out else nn.Identity()

    def forward(self, x: Tensor, emb: Tensor) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x))) + self.emb(F.silu(emb))[:, :, None, None]
        return self.conv2(F.silu(self.norm2(h))) + self.skip(x)


def attend(qkv: Tensor, heads: int, causal: bool) -> Tensor:
    """qkv is (B, T, 3*C), laid out as (3, heads, head size) along its last axis."""
    b, t, _ = qkv.shape
    q, k, v = qkv.view(b, t, 3, heads, -1).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).reshape(b, t, -1)


class AttentionBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, c)
        self.qkv = nn.Linear(c, 3 * c)
        self.proj = nn.Linear(c, c)

    def forward(self, x: Tensor, _emb: Tensor) -> Tensor:
        b, c, h, w = x.shape
        tokens = self.norm(x).permute(0, 2, 3, 1).reshape(b, h * w, c)
        out = self.proj(attend(self.qkv(tokens), c // 32, causal=False))
        return x + out.view(b, h, w, c).permute(0, 3, 1, 2)


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, emb: Tensor) -> Tensor:
        for block in self:
            x = block(x, emb)
        return x


def timestep_embedding(t: Tensor, dim: int, max_period: int) -> Tensor:
    half = dim // 2
    freqs = torch.exp(-math.log(max_period) * torch.arange(half, device=t.device, dtype=t.dtype) / half)
    angles = t[:, None] * freqs
    return torch.cat([angles.cos(), angles.sin()], dim=1)


class UNet(nn.Module):
    """The diffusion UNet of unet.cu: 4 levels, 2 blocks a level, attention from level 2."""

    def __init__(self, c_in: int = 3, c_model: int = 64, c_out: int = 3, max_period: int = 1000) -> None:
        super().__init__()
        self.c_model, self.max_period = c_model, max_period
        c_emb = 4 * c_model

        def stage(c_from: int, c_to: int, level: int) -> Stage:
            return Stage([ResBlock(c_from, c_emb, c_to), *(AttentionBlock(c_to) for _ in range(level >= 2))])

        self.time = nn.Sequential(nn.Linear(c_model, c_emb), nn.SiLU(), nn.Linear(c_emb, c_emb))
        self.conv_in = nn.Conv2d(c_in, c_model, 3, padding=1)
        self.down = nn.ModuleList()
        c, skips = c_model, [c_model]
        for level in range(4):
            for _ in range(2):
                self.down.append(stage(c, c_model * (level + 1), level))
                c = c_model * (level + 1)
                skips.append(c)
            if level < 3:
                skips.append(c)
        self.mid = Stage([ResBlock(c, c_emb, c), AttentionBlock(c), ResBlock(c, c_emb, c)])
        self.up = nn.ModuleList()
        for level in reversed(range(4)):
            for _ in range(3):
                self.up.append(stage(c + skips.pop(), c_model * (level + 1), level))
                c = c_model * (level + 1)
        self.norm_out = nn.GroupNorm(32, c)
        self.conv_out = nn.Conv2d(c, c_out, 3, padding=1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        emb = self.time(timestep_embedding(t, self.c_model, self.max_period))
        h = self.conv_in(x)
        skips = [h]
        for i, stage in enumerate(self.down):
            h = stage(h, emb)
            skips.append(h)
            if i in (1, 3, 5):
                h = F.avg_pool2d(h, 2)
                skips.append(h)
        h = self.mid(h, emb)
        for i, stage in enumerate(self.up):
            h = torch.cat([h, skips.pop()], dim=1)
            h = stage(h, emb)
            if i in (2, 5, 8):
                h = F.interpolate(h, scale_factor=2)
        return self.conv_out(F.silu(self.norm_out(h)))


class Block(nn.Module):
    def __init__(self, c: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln1 = nn.LayerNorm(c)
        self.qkv = nn.Linear(c, 3 * c)
        self.attproj = nn.Linear(c, c)
        self.ln2 = nn.LayerNorm(c)
        self.fc = nn.Linear(c, 4 * c)
        self.fcproj = nn.Linear(4 * c, c)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attproj(attend(self.qkv(self.ln1(x)), self.heads, causal=True))
        return x + self.fcproj(F.gelu(self.fc(self.ln2(x)), approximate="tanh"))


class GPT2(nn.Module):
    """GPT-2 with tied embeddings. Rows of wte past `vocab` are padding and take no part in the softmax."""

    def __init__(
        self,
        max_t: int = 1024,
        vocab: int = 50257,
        padded: int = 50304,
        layers: int = 12,
        heads: int = 12,
        c: int = 768,
    ) -> None:
        super().__init__()
        self.vocab = vocab
        self.wte = nn.Parameter(0.02 * torch.randn(padded, c))
        self.wpe = nn.Parameter(0.02 * torch.randn(max_t, c))
        self.blocks = nn.ModuleList(Block(c, heads) for _ in range(layers))
        self.lnf = nn.LayerNorm(c)

    def forward(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, self.wte) + self.wpe[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return F.linear(self.lnf(x), self.wte)[..., : self.vocab]

    def checkpoint_order(self) -> list[nn.Parameter]:
        """llm.c stores each kind of tensor for all layers together."""
        kinds = zip(*(block.parameters() for block in self.blocks), strict=True)
        return [self.wte, self.wpe, *(p for kind in kinds for p in kind), *self.lnf.parameters()]


def autoencoder(c_in: int = 3) -> nn.Sequential:
    def conv(a: int, b: int) -> nn.Conv2d:
        return nn.Conv2d(a, b, 3, padding=1)

    return nn.Sequential(
        conv(c_in, 256), nn.ReLU(), nn.MaxPool2d(2),
        conv(256, 128), nn.ReLU(), nn.MaxPool2d(2),
        conv(128, 128), nn.ReLU(), nn.Upsample(scale_factor=2),
        conv(128, 256), nn.ReLU(), nn.Upsample(scale_factor=2),
        conv(256, c_in),
    )  # fmt: skip
