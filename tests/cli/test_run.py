import errno
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.nets import net, normal, op

X, W, B = normal(2, 4), normal(3, 4), normal(3)
PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
PLANES = np.moveaxis(PIXELS, -1, 0)[None]


@pytest.fixture
def linear(save):
    save(net(op("FC", "x w b", "file"), op("Relu", "file", "gpu_0/y"), op("Negative", "file", "1")), w=W, b=B)
    np.save("x.npy", X)


def passing_through(channels, order="NCHW"):
    shape = (channels, channels, 1, 1) if order == "NCHW" else (channels, 1, 1, channels)
    w = np.eye(channels, dtype=np.float32).reshape(shape)
    return {"net": net(op("Conv", "x w", "y", kernel=1, order=order)), "w": w}


def test_output_keeps_its_path_and_every_name(cli, linear):
    assert cli("run model -i x=x.npy -o out.bin -b file -b gpu_0/y -b 1").status == 0
    assert sorted(os.listdir()) == ["model", "out.bin", "x.npy"]
    with np.load("out.bin") as out:
        assert list(out) == ["file", "gpu_0/y", "1"]
        np.testing.assert_allclose(out["file"], X @ W.T + B, rtol=1e-5)


@pytest.mark.parametrize(
    ("write", "argument"),
    [
        (lambda f: np.save(f, X.astype(">f8")), "in = é.NPY"),
        (lambda f: np.save(f, np.asfortranarray(X)), "x=in = é.NPY"),
        (lambda f: np.savez(f, x=X), "in = é.NPY"),
        (lambda f: np.savez(f, X), "in = é.NPY"),
        (lambda f: np.savez_compressed(f, x=X, labels=B), "x=in = é.NPY"),
    ],
)
def test_arrays_as_people_save_them(cli, linear, write, argument):
    with open("in = é.NPY", "wb") as file:
        write(file)
    assert cli("run model -i", argument) == cli("run model -i x.npy")


def test_summary(cli, save):
    save(net(op("Negative", "x", "[bold]y\x1b[2J")))
    np.save("x.npy", np.array([1, 2, 6], np.int64))
    status, out, err = cli("run model -i x.npy")
    assert (status, err) == (0, "")
    assert out.splitlines()[1].split() == [r"[bold]y\x1b[2J", "int64[3]", "-6", "-3", "-1", "-1", "-2", "-6"]


def test_strings_are_written_without_pickle(cli, save):
    save(net(op("Flatten", "x", "y")))
    np.save("x.npy", np.array([["a", "é"]]))
    assert cli("run model -i x.npy -o out.npz").status == 0
    with np.load("out.npz") as out:
        assert out["y"].tolist() == [[b"a", "é".encode()]]


@pytest.mark.parametrize(
    "text",
    ["cat\n[red]dog :cat:\nbee", "\ufeffcat\r\n[red]dog\t:cat:\r\nbee\r\n\r\n", "# pets\ncat\n\n[red]dog :cat:\nbee\n"],
)
def test_top_classes(cli, save, text):
    save(net(op("Relu", "x", "y")))
    np.save("x.npy", np.array([0.3, 0.6, 0.1]).reshape(1, 3, 1, 1))
    Path("labels.txt").write_bytes(text.encode())
    rows = [line.split() for line in cli("run model -i x.npy --labels labels.txt --top 2").out.splitlines()[1:]]
    assert rows == [["y", "0", "0.6", "1", "[red]dog", ":cat:"], ["y", "0", "0.3", "0", "cat"]]


def fed_image(cli, line):
    assert cli(f"run model -o out.npz {line}").err == ""
    with np.load("out.npz") as out:
        return out["y"]


def test_preprocessing(cli, save):
    save(**passing_through(3))
    Image.fromarray(PIXELS).save("a.png")
    got = fed_image(cli, "-i a.png --bgr --mean 1,2,3 --scale 1/255 --std 2,4,8")
    want = (PIXELS[..., ::-1] - [1.0, 2, 3]) / 255 / [2, 4, 8]
    np.testing.assert_allclose(got[0], np.moveaxis(want, -1, 0), rtol=1e-6)
    np.testing.assert_array_equal(fed_image(cli, "-i a.png -i a.png --size 4"), PLANES[[0, 0], ..., 1:5])


def test_images_as_people_save_them(cli, save):
    save(**passing_through(3))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("turned.PNG", exif=exif)
    Image.fromarray(np.dstack([PIXELS, np.full_like(PIXELS[..., 0], 255)])).save("alpha.png")
    Image.fromarray(PIXELS[..., 0]).save("grey.png")
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(PIXELS[..., 0].astype(np.int32) * 257).save("deep.pgm")  # older Pillows write 16 bits only so
    Image.fromarray(PIXELS).quantize(24).save("palette.png")
    grey = PLANES[:, [0, 0, 0]]
    got = fed_image(cli, "-i turned.PNG -i alpha.png -i palette.png -i grey.png -i deep.png -i deep.pgm")
    np.testing.assert_array_equal(got, np.concatenate([PLANES] * 3 + [grey] * 3))


@pytest.mark.parametrize(("channels", "order", "want"), [(1, "NCHW", PLANES[:, :1]), (3, "NHWC", PIXELS[None])])
def test_images_take_the_layout_of_the_first_layer(cli, save, channels, order, want):
    save(**passing_through(channels, order))
    Image.fromarray(PIXELS if channels == 3 else PIXELS[..., [0, 0, 0]]).save("a.png")
    np.testing.assert_array_equal(fed_image(cli, "-i a.png"), want)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model", "Add --input x=FILE"),
        ("nowhere -i x.npy", "nowhere: No such file"),
        ("model -i x=nowhere.npy", " nowhere.npy: No such file"),
        ("model -i data=x.npy", "Its inputs are 'x'"),
        ("model -i x.npy -i x=x.npy", "given twice"),
        ("model -i x.npy -b fil", "did you mean 'file'"),
        ("model -i wide.npy", "given 'x' float32[2,5]"),
        ("model -i cut.npy", "not a whole NumPy file"),
        ("model -i pickled.npy", "pickled objects"),
        ("model -i pickled.npz", "pickled objects"),
        ("model -i lfs.pb", "not an image"),
        ("lfs.pb -i x.npy", "Git LFS"),
        ("model -i x.npy --bgr", "images only"),
        ("model -i x.npy --labels lfs.pb", "has 1 labels, but the outputs have 3 classes"),
        ("model -i x.npy --labels x.npy", "not UTF-8"),
        ("model -i x.npy -o model/../x.npy", "files that this run reads"),
        ("model -i x.npy -o model/init_net.pb", "files that this run reads"),
        ("model -i x.npy -o nowhere/out.npz", "nowhere: No such file"),
        ("model -i x.npy -o .", "is a folder"),
    ],
)
def test_bad_input_is_a_message(cli, linear, line, message):
    np.save("wide.npy", normal(2, 5))
    np.save("pickled.npy", np.array([{}]))
    np.savez("pickled.npz", x=np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("lfs.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, out, err = cli(f"run {line}")
    assert (status, out) == (1, "")
    assert message in err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("option", ["--size 0", "--size 1,2,3", "--mean a", "--scale 1/0", "--std 0"])
def test_bad_options_are_usage_errors(cli, option):
    status, _, err = cli(f"run model {option}")
    assert status == 2
    assert option.split()[0] in err


def test_an_earlier_result_in_the_model_folder_is_replaced(cli, linear):
    Path("model/old.ONNX").write_text("old")
    assert cli("run model -i x.npy -o model/old.ONNX").status == 0


def test_a_full_disk_leaves_the_old_output(cli, linear, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.npz").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert cli("run model -i x.npy -o out.npz") == (1, "", "Error: out.npz: No space left on device.\n")
    assert Path("out.npz").read_text() == "old"
    assert sorted(os.listdir()) == ["model", "out.npz", "x.npy"]
