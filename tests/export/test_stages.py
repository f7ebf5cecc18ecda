"""The check of a net whose choices rounding can change."""

import numpy as np
import pytest

import c2jax
from c2jax.export.onnx import converters
from tests.nets import net, op

MODEL = c2jax.Model(
    net(
        op("Copy", "x", "scores"),
        op("GT", "scores least", "sure", broadcast=True),
        op("BooleanMask", "scores sure", "kept"),
        op("Exp", "kept", "y"),
    ),
    {"least": np.float32(0.5)},
)
X = {"x": np.float32([0.9, 0.5, 0.1])}


@pytest.fixture(autouse=True)
def rounds_up(monkeypatch):
    monkeypatch.setitem(converters.CONVERTERS, "Copy", lambda g, x: x + 1e-6)


def test_a_choice_that_rounding_changes_passes_by_stages(tmp_path):
    check = c2jax.export_onnx(MODEL, tmp_path / "m.onnx", X)
    assert check.difference < 1e-5 and "Rounding changed a choice" in str(check) and "twice the size" in str(check)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("Copy", lambda g, x: x + 0.01),
        ("GT", lambda g, x, least: g("Greater", x, 0)),
        ("Exp", lambda g, x: g("Exp", x) + 0.01),
    ],
)
def test_a_fault_before_in_or_after_the_choice_still_fails(tmp_path, monkeypatch, name, wrong):
    monkeypatch.setitem(converters.CONVERTERS, name, wrong)
    with pytest.raises(c2jax.Error, match=r"The export gives float32\[.\] for 'y'"):
        c2jax.export_onnx(MODEL, tmp_path / "m.onnx", X)
