from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from c2jax.cli import main
from tests.nets import fills


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        return Result(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def save(cli):
    """Writes a model to the folder "model"."""

    def call(net, **params):
        Path("model").mkdir(exist_ok=True)
        Path("model/predict_net.pb").write_bytes(net.SerializeToString())
        if params:
            init = fills(**{name: np.asarray(x) for name, x in params.items()})
            Path("model/init_net.pb").write_bytes(init.SerializeToString())

    return call
