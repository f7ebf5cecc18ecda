import re
import subprocess
import sys

import numpy as np
import pytest

from c2jax import demo
from c2jax.cli.commands import info
from c2jax.cli.terminal import progress
from tests.nets import net, normal, op


def test_help_lists_every_command():
    out = subprocess.run([sys.executable, "-m", "c2jax", "--help"], capture_output=True, text=True, check=True).stdout
    assert {"check", "demo", "info", "inspect", "run"} <= set(re.findall(r"^  (\w+) ", out, re.MULTILINE))


def test_info_says_how_to_get_onednn(cli, monkeypatch):
    monkeypatch.setattr(info, "has_onednn", lambda: False)
    status, out, _ = cli("info")
    assert status == 0
    assert re.search(r"oneDNN +not active.*0\.12\.1", out)


def test_the_demo_model_gives_caffe2s_answer():
    digits = demo.load_digits()
    np.testing.assert_allclose(demo.load_classifier()(digits["test_images"]), digits["caffe2_prob"], atol=1e-5)


@pytest.mark.slow
def test_demo(cli):
    status, out, err = cli("demo")
    assert (status, err) == (0, "")
    first, before, after = map(float, re.findall(r"([\d.]+)%", out))
    assert first > 90 and after > 90 and before < 75
    losses = [float(loss) for loss in re.findall(r"mean loss ([\d.]+)", out)]
    assert losses[-1] < losses[0] / 4
    assert "agree with finite differences" in out


@pytest.mark.parametrize(("last", "status"), [("Tanh", 0), ("NegateGradient", 1)])
def test_check(cli, save, last, status):
    ops = op("FC", "x w b", "h"), op(last, "h", "y"), op("ArgMax", "y", "best")
    save(net(*ops, outputs="y best"), w=normal(3, 4), b=normal(3))
    result = cli("check model")
    assert (result.status, result.err) == (status, "")
    assert "'x' is random, float32[1,4] (assumed)" in result.out
    assert "Gradients of 1 blob agree" in cli("check model --shape 2,4 --blob h --wrt w").out


def test_check_asks_for_a_shape_that_it_cannot_assume(cli, save):
    save(net(op("Tanh", "x", "y")))
    status, _, err = cli("check model")
    assert status == 1
    assert "--shape x=" in err


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress("Working") as update:
        update(1, 2)
    out, err = capsys.readouterr()
    assert (out, "Working" in err, bool(err)) == ("", terminal, terminal)
