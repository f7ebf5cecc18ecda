import jax
import numpy as np
import pytest

from c2jax.kernels import rows
from tests.nets import normal


@pytest.mark.parametrize("update", [rows.sequentially, rows.in_rounds])
def test_repeated_ids_see_their_earlier_updates(update):
    table, ids, steps = normal(5, 2), np.int32([3, 1, 3, 7, 3, 0, 1, 2]), normal(8, 2)
    want, seen = table.copy(), np.zeros_like(steps)
    for i in 0, 1, 2, 4, 5, 6:  # one id is out of range, and the last is padding
        seen[i], want[ids[i]] = want[ids[i]], want[ids[i]] * 0.5 + steps[i]

    def rule(row, step):
        return row * 0.5 + step, row

    got, extra = jax.jit(update, static_argnums=0)(rule, (table,), ids, (steps,), (np.zeros_like(steps),), 7)
    np.testing.assert_allclose(got, want, rtol=1e-5)
    np.testing.assert_allclose(np.delete(extra, 3, 0), np.delete(seen, 3, 0), rtol=1e-5)
