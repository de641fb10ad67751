"""Writes torch/: state dicts as torch.save writes them, and as safetensors the values that they hold."""

import argparse
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file


class Payload:
    """What Python would turn into a call of print as it loads."""

    def __reduce__(self):
        return print, ("ran",)


def main():
    torch.manual_seed(0)
    folder = Path(__file__).parent / "torch"
    base = torch.randn(4, 6)
    state = OrderedDict(
        whole=base,
        transposed=base.T,
        part=base[1:3, 2::2],
        expanded=base[0].expand(3, 6),
        channels_last=torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        parameter=torch.nn.Parameter(torch.randn(3)),
        scalar=torch.tensor(7),
        empty=torch.zeros(0, 3),
        tiny_halves=torch.tensor([6e-8, -3e-6, 65504.0]).half(),
    )
    for name in "float64 float16 bfloat16 int32 int16 int8 uint8 bool".split():
        state[name] = (torch.rand(5) * 100).to(getattr(torch, name))
    save_file({k: v.detach().contiguous().clone() for k, v in state.items()}, folder / "values.safetensors")
    torch.save(state, folder / "zip.pt")
    torch.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(dict(state), folder / "protocol5.pt", pickle_protocol=5)

    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.AdamW(net.parameters())
    net(torch.ones(2)).backward()
    optimizer.step()
    run = {"epoch": 3, "loss": 0.5, "optimizer": optimizer.state_dict()}
    for name, value in {
        "run": run | {"ema": {"other": base}, "model_state_dict": net.state_dict()},
        "only-net": run | {"net": net.state_dict()},
        "two-nets": run | {"g": net.state_dict(), "d": {"w": base}},
        "module": net,
        "code": {"w": base, "x": Payload()},
        "arguments": {"model": net.state_dict(), "args": argparse.Namespace(rate=1)},
        "number": {"w": base, "epoch": 3},
        "tensor": base,
        "complex": {"w": torch.ones(1, dtype=torch.complex64)},
        "sparse": {"w": base.to_sparse()},
    }.items():
        torch.save(value, folder / f"{name}.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(state, folder / "no-checksums.pt")


if __name__ == "__main__":
    main()
