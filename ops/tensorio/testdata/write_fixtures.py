"""Writes the files beside this script with NumPy, PyTorch, safetensors and Pillow."""

import struct
from pathlib import Path

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file

HERE = Path(__file__).parent
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def write_arrays() -> None:
    """Every array counts 0, 1, 2... in row-major order, from -5 if it is signed."""
    count = np.arange(24).reshape(2, 3, 4)
    arrays = {
        f"{code}_{endian}_{order}": np.array(count - 5 * (code[0] != "u"), dtype=mark + code, order=order)
        for code in TYPES
        for endian, mark in [("little", "<"), ("big", ">")]
        for order in "CF"
    }
    np.savez_compressed(HERE / "types.npz", **arrays)
    np.savez(HERE / "odd.npz", scalar=np.float64(2.5), empty=np.zeros((0, 3)), flags=np.array([True, False]))
    np.savez(
        HERE / "refused.npz",
        strings=np.array(["a"]),
        objects=np.array([{}]),
        complex=np.array([1j]),
        records=np.zeros(1, dtype=[("shape", "f4")]),
        huge_float=np.array([1e300]),
        huge_int=np.array([2**63], dtype="u8"),
    )
    np.save(HERE / "plain.npy", np.arange(6, dtype="f4").reshape(2, 3))
    with open(HERE / "version3.npy", "wb") as file:
        np.lib.format.write_array(file, np.arange(6, dtype="f4").reshape(2, 3), version=(3, 0))


def write_safetensors() -> None:
    count = torch.arange(6).reshape(2, 3)
    names = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8"]
    tensors = {name: count.to(getattr(torch, name)).clone() for name in names}
    tensors |= {"bool": count > 2, "scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    save_file(tensors, HERE / "torch.safetensors", metadata={"format": "pt"})


def as_seen(path: Path) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        return np.stack([np.asarray(image) / 65535] * 3) * 2 - 1
    rgba = np.asarray(image.convert("RGBA")).transpose(2, 0, 1) / 255
    return (rgba[:3] * rgba[3] + 1 - rgba[3]) * 2 - 1


def write_bmp(path: Path, bits: int, compression: int, tables: bytes, data: bytes) -> None:
    """Writes 7 by 5 pixels in a form that Pillow reads but does not write."""
    header = struct.pack("<IiiHHIIiiII", 40, 7, 5, 1, bits, compression, len(data), 0, 0, 2 * (bits == 8), 0) + tables
    path.write_bytes(b"BM" + struct.pack("<III", 14 + len(header) + len(data), 0, 14 + len(header)) + header + data)


def write_images() -> None:
    folder = HERE / "images"
    folder.mkdir(exist_ok=True)
    y, x = np.mgrid[:5, :7]
    rgba = Image.fromarray(np.dstack([x * 40, y * 60, 200 - x * y * 8, 255 - x * 42]).astype("u1"))
    rgb = rgba.convert("RGB")
    for name in ["alpha.png", "alpha.gif", "alpha.tif", "alpha.webp"]:
        rgba.save(folder / name, lossless=True)
    modes = {"1": "png bmp", "L": "png jpg bmp", "P": "png gif bmp", "RGB": "BMP", "CMYK": "jpg"}
    for mode, extensions in modes.items():
        for extension in extensions.split():
            rgb.convert(mode).save(folder / f"mode-{mode}.{extension}", quality=98)
    rgba.convert("LA").save(folder / "mode-LA.png")
    rgb.convert("P").save(folder / "keyed.png", transparency=rgb.convert("P").getpixel((0, 0)))
    Image.fromarray((x * 9001 + y * 77).astype("u2")).save(folder / "deep.png")
    rgb.save(folder / "progressive.jpg", progressive=True, quality=98, subsampling=0)
    rgb.save(folder / "animated.gif", save_all=True, append_images=[ImageOps.invert(rgb)])
    rgba.save(folder / "animated.webp", save_all=True, append_images=[rgb], lossless=True)
    sticker = Image.new("RGBA", rgb.size)
    sticker.paste((250, 20, 10, 128), (2, 2, 7, 5))
    sticker.save(folder / "sticker.webp", save_all=True, append_images=[rgb], lossless=True)
    veil = Image.new("RGBA", rgb.size, (250, 20, 10, 128))
    veil.save(folder / "lossy-animated.webp", save_all=True, append_images=[rgb], quality=100)
    primaries = struct.pack("<8H", 0xF800, 0x07E0, 0x001F, 0xFFFF, 0, 0xFFE0, 0x07FF, 0) * 5
    write_bmp(folder / "16-bit.bmp", 16, 3, struct.pack("<III", 0xF800, 0x07E0, 0x001F), primaries)
    runs = bytes([3, 0, 4, 1, 0, 0] * 5 + [0, 1])
    write_bmp(folder / "run-length.bmp", 8, 1, bytes([9, 99, 199, 0, 255, 0, 0, 0]), runs)
    blocks = Image.fromarray(np.tile(np.array([[[250, 20, 10]]], dtype="u1"), (5, 7, 1)))
    blocks.save(folder / "lossy.webp", quality=100)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for extension in ["jpg", "png", "webp"] if orientation == 6 else ["png"]:
            rgb.save(folder / f"turned-{orientation}.{extension}", exif=exif, quality=98, subsampling=0, lossless=True)
    rgb.save(folder / "turned-after-odd-chunk.webp", exif=exif, icc_profile=b"odd", lossless=True)
    # Pillow drops one such prefix, and other programs leave it in.
    rgb.save(folder / "turned-prefixed.webp", exif=b"Exif\0\0" + exif.tobytes(), lossless=True)
    rgb.convert("1").save(folder / "fax.tif", compression="group4")
    rgb.convert("1").save(folder / "fax-white-is-zero.tif", compression="group4", tiffinfo={262: 0})
    np.savez_compressed(HERE / "images.npz", **{p.name: as_seen(p).astype("f4") for p in sorted(folder.iterdir())})


def write_unread_images() -> None:
    pixels = np.arange(3 * 5 * 7, dtype="u1").reshape(3, 5, 7)
    tifffile.imwrite(HERE / "planes.tif", pixels, photometric="rgb", planarconfig="separate", tile=(16, 16))
    Image.fromarray(pixels[0]).save(HERE / "reversed-bits.tif", tiffinfo={266: 2})


if __name__ == "__main__":
    write_arrays()
    write_safetensors()
    write_images()
    write_unread_images()
