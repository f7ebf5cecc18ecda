"""An image reads as it looks."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import c2jax
from c2jax.io.images import read_image

INK = np.uint8([[255, 0, 0, 255]])  # the opacity of each pixel
BLACK = np.zeros_like(INK)


def grey(path, size=None):
    return np.asarray(read_image(path, size).convert("L")).tolist()


def indexed():
    image = Image.fromarray(INK // 255).convert("P")
    image.putpalette([0] * 6)
    return image


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        *((f"a.{kind}", Image.fromarray(np.dstack([BLACK] * 3 + [INK])), {}) for kind in ("png", "tiff")),
        ("a.webp", Image.fromarray(np.dstack([BLACK] * 3 + [INK])), {"lossless": True}),
        ("a.png", Image.fromarray(np.dstack([BLACK, INK])), {}),
        ("a.png", indexed(), {"transparency": 0}),
        ("a.png", indexed(), {"transparency": b"\0\xff"}),
        ("a.gif", indexed(), {"transparency": 0, "optimize": False}),
    ],
)
def test_black_ink_on_nothing_lies_on_white(tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    assert grey(tmp_path / name) == [[0, 255, 255, 0]]


@pytest.mark.parametrize(("depth", "channels"), [(2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
def test_a_png_with_one_transparent_colour(tmp_path, depth, channels):
    clear = 0x0102 if depth == 16 else 1
    bits = "".join(f"{value:0{depth}b}" * channels for value in (0, clear, clear, 0))
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 4, 1, depth, channels - 1),
        b"tRNS" + struct.pack(">H", clear) * channels,
        b"IDAT" + zlib.compress(b"\0" + int(bits, 2).to_bytes(len(bits) // 8)),
        b"IEND",
    ]
    body = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    (tmp_path / "a").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    assert grey(tmp_path / "a") == [[0, 255, 255, 0]]


def test_white_ink_lies_on_black_and_half_transparent_ink_is_grey(tmp_path):
    Image.fromarray(np.uint8([[[255, 255], [255, 0], [255, 100]]])).save(tmp_path / "white.png")
    Image.fromarray(np.uint8([[[0, 255], [0, 0], [0, 100]]])).save(tmp_path / "black.png")
    assert (grey(tmp_path / "white.png"), grey(tmp_path / "black.png")) == ([[255, 0, 100]], [[0, 255, 155]])


def test_hidden_colours_do_not_bleed_into_a_scaled_image(tmp_path):
    for name, hidden in ("a.png", 0), ("b.png", 200):
        Image.fromarray(np.uint8([[[0, 255], [hidden, 0]]] * 2)).save(tmp_path / name)
    assert grey(tmp_path / "a.png", (1, 1)) == grey(tmp_path / "b.png", (1, 1)) == [[128]]


def test_a_wholly_transparent_image_is_refused_unless_alpha_is_wanted(tmp_path):
    Image.new("RGBA", (1, 1), (1, 2, 3, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", alpha=True).getpixel((0, 0)) == (1, 2, 3, 0)
    with pytest.raises(c2jax.FormatError, match="wholly transparent"):
        read_image(tmp_path / "a.png")


def test_a_16_bit_tiff_in_which_zero_is_white(tmp_path):
    Image.fromarray(np.uint16([[0, 65535]])).save(tmp_path / "a.tiff", tiffinfo={262: 0})
    assert grey(tmp_path / "a.tiff") == [[255, 0]]
