from functools import partial

import jax
import numpy as np
import pytest

from c2jax import OperatorError, gradients, ops, run
from c2jax.kernels import regions
from c2jax.kernels.boxes import overlaps, ranking, suppress
from tests.nets import net, normal, op
from tests.ops.cases.vision.regions import ROIS, sampled, upright

f = np.float32
X = normal(2, 4, 5, 6)


def test_a_fixed_number_of_samples_in_either_layout():
    align = jax.jit(partial(ops.roi_align, pooled_h=2, pooled_w=2, sampling_ratio=2, order="NHWC"))
    got = align(X.transpose(0, 2, 3, 1), ROIS).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(got, sampled(X, upright(ROIS, 1), 2), atol=1e-5)


def test_many_regions_are_pooled_in_chunks(monkeypatch):
    monkeypatch.setattr(regions, "_CHUNK_ELEMENTS", 1)
    rois = np.c_[np.zeros(19), np.sort(8 * normal(19, 2, 2), 1).reshape(19, 4)].astype(f)
    got = jax.jit(partial(ops.roi_align, pooled_h=2, pooled_w=2))(X[:1], rois[:, 1:])
    np.testing.assert_allclose(got, sampled(X, upright(rois, 1), 0), atol=1e-5)


@pytest.mark.parametrize(("pool", "width"), [(ops.roi_align, 5), (ops.roi_align_rotated, 6), (ops.roi_pool, 5)])
def test_no_regions_give_no_rows(pool, width):
    made = jax.eval_shape(partial(pool, pooled_h=3), X, np.zeros((0, width), f))
    assert jax.tree.leaves(made)[0].shape == (0, 4, 3, 1)


def test_a_bin_outside_the_image_is_zero_and_has_no_place():
    y, places = jax.jit(partial(ops.roi_pool, pooled_w=2))(-np.ones((1, 1, 2, 2), f), f([[0, 0, 0, 3, 1]]))
    assert (y.ravel().tolist(), places.ravel().tolist()) == ([-1, 0], [0, -1])
    y, places = ops.roi_pool(np.ones((1, 1, 0, 2), f), f([[0, 0, 0, 3, 1]]), pooled_w=2)
    assert (y.tolist(), places.tolist()) == ([[[[0, 0]]]], [[[[-1, -1]]]])


@pytest.mark.parametrize(
    ("failing", "blobs", "message"),
    [
        (op("RoIPool", "x r", "y"), {"x": X, "r": f([[2, 0, 0, 1, 1]])}, "RoIPool.*batch index 2 is out of range"),
        (op("RoIAlign", "x r", "y"), {"x": X, "r": f([[0, 1, 1]])}, "4 columns, or 5"),
        (op("BatchPermutation", "x i", "y"), {"x": X, "i": [0, 2]}, "below 2"),
        (op("BoxWithNMSLimit", "s b n", "y"), {"s": f([[0]]), "b": f([[0] * 4]), "n": f([2])}, "add up to its 1"),
    ],
)
def test_bad_input_is_refused(failing, blobs, message):
    with pytest.raises(OperatorError, match=message):
        run(net(failing), blobs)


def test_overlaps_of_rotated_boxes():
    square = f([[0, 0, 2, 2, 10]])
    others = f([[0, 0, 2, 2, 100], [0, 0, 2, 2, 55], [0, 0, 1, 1, 30], [9, 0, 2, 2, 0]])
    np.testing.assert_allclose(overlaps(square, others, 0), [[1, 0.5**0.5, 0.25, 0]], atol=1e-6)
    rising = f([[0, 0, 10, 1, 45]])  # counter-clockwise, in an image whose y points down
    assert (overlaps(rising, f([[2, -2, 1, 1, 0], [2, 2, 1, 1, 0]]), 0) > 0).tolist() == [[True, False]]


def test_suppression_in_blocks_is_the_greedy_one():
    corners = 12 * normal(400, 2)
    boxes, kept = np.c_[corners, corners + 9], []
    for i, overlap in enumerate(overlaps(boxes, boxes, 1)):
        kept += [i] * bool((overlap[kept] <= 0.4).all())
    assert suppress(boxes, 0.4, 0, 1).tolist() == kept
    assert suppress(boxes, 0.4, 70, 1).tolist() == kept[:70]


def test_equal_scores_are_ranked_as_caffe2_ranks_them():
    assert ranking(np.ones(16)).tolist() == list(range(16))
    assert ranking(np.ones(30)).tolist() == [15, *range(29, 15, -1), 0, *range(14, 0, -1)]


@pytest.mark.parametrize(("method", "factor"), [("linear", 0.5), ("gaussian", np.exp(-0.5))])
def test_soft_suppression_lowers_scores(method, factor):
    scores, boxes = f([[0, 0.8], [0, 0.9]]), np.tile(f([[0, 0, 9, 4], [0, 0, 9, 9]]), 2)
    kept = ops.box_with_nms_limit(scores, boxes, soft_nms_enabled=True, soft_nms_method=method)[0]
    np.testing.assert_allclose(kept, [0.9, 0.8 * factor], 1e-6)


def test_the_limit_holds_for_each_image_across_classes():
    scores, boxes = f([[0, 0.5, 0.7], [0, 0.9, 0.6]]), np.tile(f([0, 0, 9, 9]), (2, 3))
    *_, classes, splits, rows, _ = ops.box_with_nms_limit(scores, boxes, f([1, 0, 1]), detections_per_im=1)
    assert (classes.tolist(), splits.tolist(), rows.tolist()) == ([2, 1], [1, 0, 1], [0, 0])


def test_a_rotated_proposal_is_turned_back_within_the_bounds_and_not_clipped():
    deltas = f([0, 0, 0, 0, np.pi / 6]).reshape(1, 5, 1, 1)
    rois, _ = ops.generate_proposals(f([[[[1]]]]), deltas, f([[20, 20, 1]]), f([[5, 5, 40, 30, 80]]))
    np.testing.assert_allclose(rois, [[0, 5, 5, 40, 30, -70]], 1e-6)


def test_detectrons_gradient_operators_are_answered():
    blobs = {"x": f([[0.5, 3]]), "t": f([[0, 0]]), "a": f([[1, 1]]), "b": f([[2, 2]]), "d": f(1)}
    step = net(op("SmoothL1Loss", "x t a b", "loss"), op("SmoothL1LossGradient", "x t a b d", "dx"))
    assert run(step, blobs).fetch("dx").tolist() == [[1, 2]]


def test_features_have_a_gradient_when_they_also_choose_the_boxes():
    collect = op("CollectRpnProposals", "rois scores", "best", rpn_max_level=2)
    pool = op("RoIAlign", "x best", "y", sampling_ratio=1)
    blobs = {"rois": ROIS, "x": np.arange(512, dtype=np.float32).reshape(2, 1, 16, 16)}
    found = gradients(net(op("ReduceTailSum", "x", "scores"), collect, pool), blobs, ["y"], wrt=["x"])
    np.testing.assert_allclose(found["x"].sum((1, 2, 3)), [1, 1], rtol=1e-6)


def test_moved_boxes_have_a_derivative_for_where_they_started():
    blobs = {"rois": f([[2, 3, 8, 9]]), "deltas": f([[0.1, 0, 0.2, 0]]), "info": f([[32, 32, 1]])}
    move = net(op("BBoxTransform", "rois deltas info", "y", weights=[1.0] * 4))
    assert gradients(move, blobs, ["y"], wrt=["rois"])["rois"].sum() == pytest.approx(4)
