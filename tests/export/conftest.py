import numpy as np
import onnxruntime
import pytest

import c2jax
from c2jax.export.onnx import files
from tests.cli.conftest import cli, save  # noqa: F401
from tests.nets import net, normal, op

PARAMS = {
    "w1": normal(4, 3, 3, 3),
    "b1": normal(4),
    "w2": normal(4, 4, 3, 3),
    "fc_w": normal(5, 36) / 50,
    "fc_b": normal(5),
}
DATA = normal(1, 3, 6, 6)


def classifier(**padding):
    """With operators in place, stray tuning arguments, and a Reshape whose shape is computed."""
    return net(
        op("Conv", "data w1 b1", "conv1", kernel=3, pad=1, exhaustive_search=1, ws_nbytes_limit=1024),
        op("Relu", "conv1", "conv1"),
        op("Conv", "conv1 w2", "conv2", kernel=3, **padding or {"pad": 1}),
        op("Relu", "conv2", "conv2"),
        op("MaxPool", "conv2", "pool", kernel=3, stride=2, legacy_pad=3),
        op("Shape", "pool", "batch", axes=[0]),
        op("GivenTensorInt64Fill", "", "rest", shape=[1], values=[-1]),
        op("Concat", "batch rest", "shape lengths", axis=0),
        op("Reshape", "pool shape", "flat old"),
        op("FC", "flat fc_w fc_b", "fc"),
        op("Softmax", "fc", "prob"),
        outputs="prob",
        name="classifier",
    )


@pytest.fixture(scope="session")
def model():
    return c2jax.Model(classifier(), PARAMS)


@pytest.fixture
def round_trip(tmp_path):
    """Export on the first inputs, and compare with c2jax on all. The result is the export's own check."""

    def export(model, example, *others, **options):
        check = c2jax.export_onnx(model, path := tmp_path / "m.onnx", example, **options)
        run = files.runner(path, "the export")
        for inputs in example, *others:
            wanted = model(inputs, outputs=list(model.outputs))
            for (name, want), y in zip(wanted.items(), run(inputs).values(), strict=True):
                np.testing.assert_allclose(y, want, 1e-4, 1e-5, err_msg=name, strict=True)
        return str(check)

    return export


def declared_inputs(folder):
    """The shapes in the file that `round_trip` wrote."""
    return {x.name: x.shape for x in onnxruntime.InferenceSession(folder / "m.onnx").get_inputs()}


@pytest.fixture
def folder(save):  # noqa: F811
    """The classifier in the folder "model", and an input in "x.npy"."""
    save(classifier(), **PARAMS)
    np.save("x.npy", DATA)
