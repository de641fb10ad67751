"""What the files that build workloads share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NHWC = torch.channels_last

# The model to train, if any, and a function that returns its loss or else its output.
Workload = tuple[nn.Module | None, Callable[[], Tensor]]


def placed(model: nn.Module) -> nn.Module:
    return model.to(DEVICE, memory_format=NHWC)  # type: ignore[call-overload]
