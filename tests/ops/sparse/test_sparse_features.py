"""Lengths, sparse features and packing: bad input, ragged batches, strings and random draws."""

import jax
import numpy as np
import pytest

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from c2jax.kernels.gather import pick
from tests.nets import compilations, net, normal, op

X, LENGTHS, KEY = np.float32([1, 2, 3]), np.int32([1, 2]), jax.random.key(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.lengths_range_fill([2, -1]), "must not be negative, but one is -1"),
        (lambda: jax.jit(ops.lengths_range_fill)(LENGTHS), "give their sum as `size`"),
        (lambda: ops.lengths_gather(X, LENGTHS, [2]), "index 2 is out of range"),
        (lambda: ops.segment_ids_to_lengths([1, 0]), "sort them"),
        (lambda: ops.split_by_lengths(X, [1, 1], axis=0), "add up to 2, but must add up to its 3"),
        (lambda: ops.gather_ranges(X, [[[2, 2]]]), "the range of 2 from 2 lies outside its 3 elements"),
        (lambda: ops.gather_by_key([0, 0, 1], X[:1], X[1:]), "has 1 rows, but 2 are taken"),
        (lambda: ops.boolean_unmask([True, False], X[:1]), "at 1 places none of its masks is true"),
        (lambda: ops.pack_segments([1, 1], X), "add up to 2"),
        (lambda: ops.unpack_segments([4], X[None]), "packed to 3, but a length is 4"),
        (lambda: ops.merge_multi_scalar_feature_tensors([1], [5, 6], X[:2]), "add up to 1"),
        (lambda: ops.unique_uniform_fill(key=KEY, shape=[4], min=1, max=3), "cannot draw 4 distinct values from 3"),
    ],
)
def test_refuses_bad_input(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_a_compiled_run_refuses_bad_values_and_names_the_operator():
    made = net(
        op("BatchSparseToDense", "lengths ids x", "dense", dense_last_dim=4),
        op("SparseToDenseMask", "keys x default lengths", "masked", mask=[1], max_skipped_indices=2),
        op("GatherRangesToDense", "x ranges", "gathered", lengths=[2], min_observation=1),
        op("LengthsPad", "x lengths", "padded", target_length=2),
    )
    good = {"lengths": LENGTHS, "ids": [0, 1, 3], "keys": [1, -1, -1], "x": X, "default": X[0], "ranges": [[[1, 2]]]}
    for change, message in [
        ({"ids": [0, 4, 3]}, "BatchSparseToDense.*index 4 is out of range"),
        ({"lengths": LENGTHS + 1}, "BatchSparseToDense.*add up to 5"),
        ({"keys": [-1, -1, 1]}, "SparseToDenseMask.*2 examples have a negative"),
        ({"ranges": [[[2, 2]]]}, "GatherRangesToDense.*lies outside"),
        ({"ranges": [[[2, 1]]]}, "GatherRangesToDense.*feature 0 has 1 mismatched"),
        ({"lengths": np.int32([0, 3])}, "LengthsPad.*3 exceeds"),
    ]:
        with pytest.raises(OperatorError, match=message):
            c2jax.run(made, c2jax.Workspace(good | change))


def ragged_batch(size):
    rng = np.random.default_rng(size)
    lengths = rng.multinomial(size, [1 / 3] * 3).astype(np.int32)
    return {"lengths": lengths, "ids": rng.integers(0, 4, size), "x": normal(size), "default": np.float32(9)}


def test_padded_id_lists_compile_once_and_give_the_same_answers():
    made = net(
        op("IndexHash", "ids", "hashed", modulo=4),
        op("SparseToDenseMask", "hashed x default lengths", "masked", mask=[3, 0]),
        op("BatchSparseToDense", "lengths ids x", "dense", dense_last_dim=4),
        op("BatchDenseToSparse", "lengths ids dense", "sparse"),
        op("PackSegments", "lengths x", "packed", max_length=2),
        op("LengthsTopK", "x lengths", "top places", k=2),
    )
    exact = c2jax.run(made, c2jax.Workspace(ragged_batch(9)))
    empty = c2jax.run(made, c2jax.Workspace(ragged_batch(0)))
    longer = ragged_batch(9)
    longer["lengths"][-1] += 1
    longer |= {"ids": np.append(longer["ids"], 0), "x": np.append(longer["x"], np.float32(-50))}
    with compilations() as seen:
        padded = c2jax.run(made, c2jax.Workspace(longer))
    assert not seen
    assert (empty.fetch("masked") == 9).all()
    assert (empty.fetch("places") == -1).all()
    assert padded.fetch("dense")[-1, 0] == padded.fetch("sparse")[-1] == -50
    for name in ("masked", "dense", "packed", "top", "places"):
        np.testing.assert_array_equal(padded.fetch(name)[:-1], exact.fetch(name)[:-1])


def test_host_operators_and_their_gradients_compile_nothing():
    made = net(op("LengthsTile", "dense lengths", "tiled"))
    with compilations() as seen:
        for size in (11, 12, 13):
            blobs = c2jax.Workspace(ragged_batch(size) | {"dense": X})
            found = c2jax.gradients(made, blobs, {"tiled": np.ones(size, np.float32)}, ["dense"])
            np.testing.assert_array_equal(found["dense"], blobs.fetch("lengths"))
    assert not seen


def test_picked_rows_have_derivatives_of_any_mode_and_order():
    def cubes(x):
        return (pick([x[:1], x[1:]], np.array([2, -1, 2, 0])) ** 3).sum()

    np.testing.assert_allclose(jax.jvp(lambda x: pick([x], np.array([2, -1])), (X,), (X,))[1], [3, 0])
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: jax.grad(cubes)(x).sum()))(X), [6, 0, 36])


def test_shards_are_joined_under_jit_too():
    np.testing.assert_array_equal(jax.jit(ops.gather_by_key)(np.int32([1, 0, 3]), X[:1], X[1:]), [2, 1, 3])


def test_strings_are_padded_with_the_empty_string():
    words = np.array([b"b", b"a", b"c"], object)
    for max_length in (-1, 2):
        assert ops.pack_segments(LENGTHS, words, max_length=max_length)[0].tolist() == [[b"b", b""], [b"a", b"c"]]
    assert ops.is_member_of(words, value=[b"c", b"b"]).tolist() == [True, False, True]


def test_narrowed_ids_hash_as_int64_on_request():
    hashed = jax.jit(lambda ids: ops.index_hash(ids, seed=-4, modulo=97, as_int64=True))(np.int32([5]))
    assert (hashed.dtype, hashed.tolist()) == (np.int32, [45])


@pytest.mark.parametrize("largest", [1999, 4999])
def test_unique_draws_are_distinct_and_even_and_avoid(largest):
    def draw(key):
        return ops.unique_uniform_fill(np.zeros(500), np.arange(0, largest, 2), key=key, min=0, max=largest)

    drawn = np.asarray(jax.jit(draw)(KEY))
    assert len(set(drawn)) == 500
    assert (drawn % 2 == 1).all()
    assert 0.45 < drawn.mean() / largest < 0.55


def test_dropout_replaces_whole_lists_at_the_given_rate():
    ids, lengths = ops.sparse_dropout_with_replacement(np.ones(2000, int), np.full(1000, 2), key=KEY, ratio=0.3)
    np.testing.assert_array_equal(ids, np.repeat(lengths - 1, lengths))
    assert 0.25 < (lengths == 1).mean() < 0.35


def test_bucket_boundaries_must_rise_within_each_column():
    data, lengths = np.float32([[1, 1]]), np.int32([2, 1])
    assert ops.batch_bucket_one_hot(data, lengths, np.float32([0, 2, 0])).tolist() == [[0, 1, 0, 0, 1]]
    with pytest.raises(OperatorError, match="sort them"):
        ops.batch_bucket_one_hot(data, lengths, np.float32([2, 0, 0]))
