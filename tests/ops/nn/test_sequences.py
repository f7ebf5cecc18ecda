import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from c2jax import ops
from c2jax.errors import OperatorError

X, LENGTHS = np.ones((2, 2, 1), np.float32), np.int32([1, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.pack_rnn_sequence(X, LENGTHS), "add up to 4, but must add up to its 2 rows"),
        (lambda: ops.unpack_rnn_sequence(X, LENGTHS), "3 steps of 2 sequences"),
        (lambda: ops.reverse_packed_segs(X, LENGTHS), "length 3 is out of range"),
        (lambda: ops.ctc_greedy_decoder(X, LENGTHS), "from 0 to 2"),
        (lambda: ops.sequence_mask(X, LENGTHS[:1], mode="sequence"), "each of 2 rows"),
        (lambda: ops.swap_best_path(X[0], LENGTHS), "label 1 is out of range"),
        (lambda: ops.gru_unit(X[:1], X[:1], LENGTHS, LENGTHS[:1]), "3 times as wide"),
        (lambda: ops.gru_unit(X[:1], X[:1].repeat(3, 2), LENGTHS), "or sequence_lengths=0"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_a_window_reaches_its_radius_on_both_sides():
    masked = ops.sequence_mask(np.ones((1, 5), np.float32), np.int32([2]), mode="window", radius=1)
    assert_array_equal(masked, [[-np.inf, 1, 1, 1, -np.inf]])


def test_beam_search_keeps_every_label_where_none_passes_the_threshold():
    chances = np.arange(1, 7, dtype=np.float32).reshape(2, 1, 3) / 9
    lengths, labels, totals = ops.ctc_beam_search_decoder(chances, prune_threshold=0.4, num_candidates=3)
    assert (lengths.tolist(), labels.tolist()) == ([1, 1, 2], [2, 1, 2, 1])
    assert_allclose(totals, np.array([36, 23, 15]) / 81, rtol=1e-6)
