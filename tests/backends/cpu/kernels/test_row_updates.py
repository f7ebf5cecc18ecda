import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.backends.cpu.kernels.lists import ID_TYPES, WIDTHS, padded
from tests.nets import op

pytestmark = needs_kernels

ROWS = 200
ADAM = "w m v ids grad lr step"
COMMON = [
    ("sparse_adagrad", op("SparseAdagrad", "w v ids grad lr", "w v")),
    ("sparse_adagrad", op("RowWiseSparseAdagrad", "w r ids grad lr uses", "w r", weight_decay=0.1, counter_halflife=2)),
    ("sparse_adam", op("SparseAdam", ADAM, "w m v steps")),
    ("sparse_adadelta", op("SparseAdadelta", "w v u ids grad lr", "w v u")),
    ("sparse_momentum", op("SparseMomentumSGDUpdate", "grad m lr w ids", "grad m w", momentum=0.9, nesterov=1)),
    ("scatter_weighted_sum", op("ScatterWeightedSum", "w scale ids grad lr", "w")),
]
OTHERS = [
    ("sparse_adagrad", op("SparseAdagrad", "w v ids grad lr", "w v", weight_decay=0.1, epsilon=0.5)),
    ("sparse_adagrad", op("RowWiseSparseAdagrad", "w r ids grad lr", "w r")),
    ("sparse_adam", op("SparseAdam", ADAM, "w m v", enableRAdam=1)),
    ("sparse_adam", op("RowWiseSparseAdam", "w m r ids grad lr step", "w m r steps", beta1=0.5)),
    ("sparse_momentum", op("SparseMomentumSGDUpdate", "grad m lr w ids", "grad m w", momentum=0.5)),
    ("scatter_weighted_sum", op("ScatterWeightedSum", "w one ids grad lr grad scale", "w")),
]


def blobs_for(ids, row, step=3):
    w, m, v, u = noise(0, 4, ROWS, *row)
    tables = {"w": w, "m": m, "v": v * v, "u": u * u, "r": noise(1, ROWS) ** 2, "uses": np.arange(ROWS) % 3.0}
    numbers = {"lr": np.float32([-0.1]), "scale": np.float32([0.9]), "one": np.float32([1]), "step": np.int64([step])}
    return tables | numbers | {"ids": ids, "grad": noise(2, *ids.shape, *row)}


def some_ids(*shape):
    return np.random.default_rng(0).integers(ROWS, size=shape)


@pytest.mark.parametrize(
    ("kernel", "update"), COMMON + [pytest.param(*each, marks=pytest.mark.slow) for each in OTHERS]
)
def test_repeated_ids_among_padding(kernel, update):
    """There are enough of them for several threads."""
    assert_like_plain(*padded([update], blobs_for(some_ids(400, 2), [37])), launches=kernel)


@pytest.mark.slow
@given(st.integers(0, 900), st.one_of(st.tuples(WIDTHS), st.just(())), ID_TYPES, st.sampled_from([0, 9]), st.booleans())
@pytest.mark.parametrize(("kernel", "update"), COMMON + OTHERS)
def test_every_update(kernel, update, count, row, id_type, step, spoil):
    blobs = blobs_for(some_ids(count).astype(id_type), row, step)
    if spoil:
        blobs["grad"] = spoiled(blobs["grad"], 3)
    assert_like_plain([update], blobs, launches=kernel if count and np.prod(row) > 3 else "")


def test_bad_ids():
    kernel, update = COMMON[0]
    assert_like_plain([update], blobs_for(np.int64([1, ROWS, -1, 2**32, -(2**63)]), [5]), launches=kernel)
