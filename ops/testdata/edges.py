"""Writes edges.txt: PyTorch's values and gradients at NaN, infinities, ties and extremes.

A line is an op's name, its input, its result and the gradient of the result's
weighted sum, apart by bars. edges_test.go has the same ops under the same names.
"""

import itertools
import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F  # noqa: N812

Op = Callable[[torch.Tensor], torch.Tensor]
INF, NAN = math.inf, math.nan
SIZES = [0, 1e-30, 1e-6, 0.5, 1, 2.5, 20, 88, 200, 1e10, 1e30, INF]
VALUES = [NAN, *SIZES, *(-size for size in SIZES[1:])]
PAIRS = [v for pair in itertools.product([NAN, -INF, -2, 0, 0.5, 3, INF], repeat=2) for v in pair]
ROWS = [
    *(1, 1, 1, 1), *(0.1, 0.1, 0.1, 0.1), *(2, 5, 5, 0), *(0, 0, 3, 4), *(1, NAN, 3, 2),
    *(1, INF, 3, 2), *(1, -INF, 3, 2), *(-INF, -INF, -INF, -INF), *(1e4, -1e4, 0, 1),
    *(1e-12, 2e-12, 4e-12, 0), *(1e15, 2e15, -4e15, 0),
]  # fmt: skip

UNARY: dict[str, Op] = {
    "Abs": torch.abs,
    "Sign": torch.sign,
    "Floor": torch.floor,
    "Ceil": torch.ceil,
    "Round": torch.round,
    "Clamp": lambda x: x.clamp(-1, 2.5),
    "Square": torch.square,
    "Pow2": lambda x: x.pow(2),
    "Pow-1": lambda x: x.pow(-1),
    "Pow1.5": lambda x: x.pow(1.5),
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Log": torch.log,
    "Log1p": torch.log1p,
    "Sqrt": torch.sqrt,
    "Rsqrt": torch.rsqrt,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Sigmoid": torch.sigmoid,
    "ReLU": torch.relu,
    "SiLU": F.silu,
    "GELU": F.gelu,
    "GELUTanh": lambda x: F.gelu(x, approximate="tanh"),
}
BINARY: dict[str, Op] = {
    "Mul": lambda x: x[:, 0] * x[:, 1],
    "Div": lambda x: x[:, 0] / x[:, 1],
    "Power": lambda x: x[:, 0] ** x[:, 1],
    "Maximum": lambda x: torch.maximum(x[:, 0], x[:, 1]),
    "Minimum": lambda x: torch.minimum(x[:, 0], x[:, 1]),
    "Le": lambda x: x[:, 0] <= x[:, 1],
    "Ne": lambda x: x[:, 0] != x[:, 1],
    "And": lambda x: torch.logical_and(x[:, 0], x[:, 1]),
}
BY_ROW: dict[str, Op] = {
    "Mean": lambda x: x.mean(1),
    "Prod": lambda x: x.prod(1),
    "Max": lambda x: x.amax(1),
    "ArgMax": lambda x: x.argmax(1),
    "ArgMin": lambda x: x.argmin(1),
    "Norm": lambda x: x.norm(dim=1),
    "Var": lambda x: x.var(1),
    "Std": lambda x: x.std(1),
    "LogSumExp": lambda x: x.logsumexp(1),
    "CumSum": lambda x: x.cumsum(1),
    "Sort": lambda x: x.sort(dim=1, descending=True, stable=True).values,
    "Softmax": lambda x: x.softmax(1),
    "LogSoftmax": lambda x: x.log_softmax(1),
    "CrossEntropy": lambda x: F.cross_entropy(x, torch.full((len(x),), 2), reduction="none"),
    "LayerNorm": lambda x: F.layer_norm(x, (4,)),
    "RMSNorm": lambda x: F.rms_norm(x, (4,), eps=1e-5),
    "MaxPool2D": lambda x: F.max_pool2d(x.view(-1, 2, 2), 2),
    "AvgPool2D": lambda x: F.avg_pool2d(x.view(-1, 2, 2), 2),
}


def line(name: str, op: Op, values: list[float], width: int) -> str:
    x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    y = op(x.view(-1, width)).flatten()
    grad = torch.zeros(0)
    if y.requires_grad:
        (grad,) = torch.autograd.grad(y, x, torch.arange(len(y)) % 3 + 1.0)
    return "|".join([name, *(" ".join(f"{v:.7g}" for v in t.tolist()) for t in (x, y, grad))])


def main() -> None:
    groups: list[tuple[dict[str, Op], list[float], int]] = [(UNARY, VALUES, 1), (BINARY, PAIRS, 2), (BY_ROW, ROWS, 4)]
    lines = [line(name, op, values, width) for ops, values, width in groups for name, op in ops.items()]
    Path(__file__).with_suffix(".txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
