"""Each operator is exported once, and then meets other sizes, ties, degenerate boxes and empty inputs."""

from itertools import product

import numpy as np
import onnx
import pytest

import c2jax
from c2jax import OperatorError
from c2jax.export.onnx import files
from tests.export.converting import agrees, assert_same, exported
from tests.nets import nested, net, normal, op

f = np.float32


def random_boxes(rng, *shape, size=40, least=-3):
    """On whole pixels, so that some overlaps equal a threshold. Some have no area, and some are inside out."""
    first = rng.integers(0, size, (*shape, 2))
    return f(np.concatenate([first, first + rng.integers(least, size // 2, (*shape, 2))], -1))


def random_rois(rng, count, images, size=40):
    return f(np.c_[np.sort(rng.integers(0, images, count)), random_boxes(rng, count, size=size)])


def tied(rng, *shape):
    return f(rng.integers(0, 9, shape) / 8)


@pytest.mark.parametrize(
    "arguments",
    [
        {"pre_nms_topN": 40, "post_nms_topN": 9, "min_size": 4.0},
        {"pre_nms_topN": -1, "post_nms_topN": -1, "min_size": 0.0, "nms_thresh": 0.5, "legacy_plus_one": False},
        {"min_size": 500.0},
    ],
)
def test_proposals(arguments):
    def draw(rng, images, height, width):
        deltas = f(rng.normal(0, 0.7, (images, 8, height, width)))
        info = f([[8 * height - 1.5 * i, 8 * width - 3, 1 + i / 2] for i in range(images)]).reshape(-1, 3)
        return tied(rng, images, 2, height, width), deltas, info, f([[-4, -4, 11, 11], [-12, -2, 19, 9]])

    sizes = [(1, 4, 5), (3, 7, 3), (2, 1, 1), (0, 2, 2)]
    agrees("GenerateProposals", 2, draw, sizes, spatial_scale=0.125, **arguments)


@pytest.mark.parametrize("arguments", [{}, {"apply_scale": False, "legacy_plus_one": False, "weights": [9.0, 8, 5, 4]}])
def test_box_transforms(arguments):
    def draw(rng, count, images):
        info = f([[50 + i, 61, 1.3 + i] for i in range(images)])
        return random_rois(rng, count, images), f(rng.normal(0, 3, (count, 12))), info

    agrees("BBoxTransform", 2, draw, [(5, 1), (9, 3), (0, 2)], **arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"nms": 0.5, "score_thresh": 0.25},
        {"nms": 0.25, "detections_per_im": 21, "legacy_plus_one": False},
        {"nms": 1.5, "detections_per_im": 0, "cls_agnostic_bbox_reg": True},
        {"input_boxes_include_bg_cls": False, "output_classes_include_bg_cls": False},
        {"soft_nms_enabled": True, "soft_nms_min_score_thres": 0.2, "detections_per_im": 30, "legacy_plus_one": False},
        {"soft_nms_enabled": True, "soft_nms_method": "gaussian", "soft_nms_min_score_thres": 0.3},
        {"score_thresh": 1.0},
    ],
)
def test_suppression_breaks_ties_as_caffe2_does(arguments):
    sets = 1 if "cls_agnostic_bbox_reg" in arguments else 3 if "input_boxes_include_bg_cls" in arguments else 4

    def draw(rng, least, splits):
        count = sum(splits)
        return tied(rng, count, 4), random_boxes(rng, count, sets, least=least).reshape(count, 4 * sets), f(splits)

    flat = -arguments.get("legacy_plus_one", True)  # one box that is inside out would change the export's method
    sizes = product([flat, -3], [(6,), (150,), (40, 0, 3, 70), (0,), (1,)])
    agrees("BoxWithNMSLimit", 6, draw, sizes, **arguments)


def test_a_box_whose_area_cancels_anothers_is_suppressed():
    scores, boxes = f([[0, 0.9], [0, 0.8], [0, 0.7]]), f([[0, 0, 2, 3], [22, 20, 20, 23], [33, 30, 30, 33]])
    inputs = [scores, np.tile(boxes, 2)]
    assert exported("BoxWithNMSLimit", 1, inputs, legacy_plus_one=False)(*inputs)["y0"] == pytest.approx([0.9, 0.7])


def test_pyramid_levels():
    def draw(rng, *counts):
        sides = [rng.choice([0, 5, 111, 112, 223, 224, 448, 900], (n, 1)) for n in counts]
        rois = [f(np.c_[rng.integers(0, 2, len(x)), 0 * x, 0 * x, x - 1, x - 1]) for x in sides]
        return *rois, *(tied(rng, n) for n in counts)

    sizes = [(3, 2), (40, 30), (0, 1), (0, 0)]
    agrees("CollectAndDistributeFpnRpnProposals", 6, draw, sizes, rpn_max_level=3, rpn_post_nms_topN=50)


@pytest.mark.parametrize(
    ("op_type", "arguments"),
    [("RoIPool", {"pooled_h": 3, "pooled_w": 2}), ("PSRoIPool", {"group_size": 2, "output_dim": 2})],
)
def test_pooling_regions(op_type, arguments):
    def draw(rng, count, images, height, width):
        return tied(rng, images, 8, height, width), random_rois(rng, count, images, 20)

    agrees(op_type, 2, draw, [(2, 1, 6, 6), (30, 2, 9, 7), (0, 1, 3, 3)], spatial_scale=0.5, **arguments)


def test_keypoints():
    def draw(rng, count, size):
        return f(rng.normal(size=(count, 3, size, size))), random_boxes(rng, count)

    agrees("HeatmapMaxKeypoint", 1, draw, [(2, 5), (9, 2), (0, 4)], should_output_softmax=True)


def test_batch_splits_that_do_not_add_up_fail_the_run():
    scores, boxes = f([[0, 1], [0, 1]]), np.zeros((2, 8), f)
    run = exported("BoxWithNMSLimit", 1, [scores, boxes, f([2])])
    with pytest.raises(c2jax.Error, match="Gather"):
        run(scores, boxes, f([3]))


def test_rotated_boxes_are_refused(tmp_path):
    model = c2jax.Model(net(op("BoxWithNMSLimit", "s b", "scores boxes classes", rotated=True)), {})
    with pytest.raises(OperatorError, match="BoxWithNMSLimit: rotated boxes"):
        c2jax.export_onnx(model, tmp_path / "m.onnx", {"s": f([[0, 1]]), "b": np.ones((1, 10), f)})


def mask_rcnn():
    """A pyramid of two levels, and a mask head that runs only if there are detections."""

    def proposals(level):
        return [
            op("Conv", f"p{level} cls_w", f"logits{level}", kernel=1),
            op("Sigmoid", f"logits{level}", f"objectness{level}"),
            op("Conv", f"p{level} box_w", f"deltas{level}", kernel=1),
            op(
                "GenerateProposals",
                f"objectness{level} deltas{level} im_info anchors{level}",
                f"rois{level} chances{level}",
                spatial_scale=0.5**level,
                min_size=0.0,
                post_nms_topN=12,
            ),
        ]

    def pooled(rois, y):
        bins = {"pooled_h": 2, "pooled_w": 2, "sampling_ratio": 2}
        return [
            op("DistributeFpnProposals", rois, f"{y}_in2 {y}_in3 {y}_order", roi_max_level=3, roi_canonical_scale=32),
            *(op("RoIAlign", f"p{i} {y}_in{i}", f"{y}{i}", spatial_scale=0.5**i, **bins) for i in (2, 3)),
            op("Concat", f"{y}2 {y}3", f"{y}_shuffled {y}_sizes", axis=0),
            op("BatchPermutation", f"{y}_shuffled {y}_order", y),
        ]

    mask_head = [
        op("LengthsToSegmentIds", "counts", "images"),
        op("Cast", "images", "column", to=1),
        op("ExpandDims", "column", "column", dims=[1]),
        op("Concat", "column boxes", "mask_rois widths", axis=1),
        *pooled("mask_rois", "mask_features"),
        op("ConvTranspose", "mask_features mask_w", "mask_logits", kernel=2, stride=2),
        op("Sigmoid", "mask_logits", "masks"),
    ]
    layers = net(
        op("Conv", "data w2", "c2", kernel=4, stride=4),
        op("Conv", "c2 w3", "p3", kernel=2, stride=2),
        op("UpsampleNearest", "p3", "top_down"),
        op("Sum", "c2 top_down", "p2"),
        *proposals(2),
        *proposals(3),
        op("CollectRpnProposals", "rois2 rois3 chances2 chances3", "rois", rpn_max_level=3, rpn_post_nms_topN=20),
        *pooled("rois", "features"),
        op("FC", "features score_w score_b", "class_logits"),
        op("Softmax", "class_logits", "class_scores"),
        op("FC", "features move_w move_b", "moves"),
        op("BBoxTransform", "rois moves im_info", "moved splits", weights=[10.0, 10, 5, 5]),
        op("BoxWithNMSLimit", "class_scores moved splits", "scores boxes classes found", score_thresh=0.4),
        op("Cast", "found", "counts", to=2),
        op("ConstantFill", "", "masks", shape=[0, 3, 4, 4]),
        op("IsEmpty", "boxes", "nothing"),
        nested(op("If", "nothing"), then_net=[], else_net=mask_head),
        outputs="scores boxes classes masks",
    )
    shapes = {"w2": (4, 3, 4, 4), "w3": (4, 4, 2, 2), "cls_w": (1, 4, 1, 1), "box_w": (4, 4, 1, 1)}
    shapes |= {"score_w": (3, 16), "score_b": (3,), "move_w": (12, 16), "move_b": (12,), "mask_w": (4, 3, 2, 2)}
    params = {name: normal(*shape) / 8 for name, shape in shapes.items()} | {"score_w": normal(3, 16)}
    return c2jax.Model(layers, params | {"anchors2": f([[-3, -3, 6, 6]]), "anchors3": f([[-8, -8, 15, 15]])})


def pictures(images, height, width, contrast=1):
    return {"data": contrast * normal(images, 3, height, width), "im_info": f([[height, width, 1]] * images)}


@pytest.mark.parametrize("contrast", [1, 0], ids=["with detections", "without"])
def test_a_pyramid_detector_exports_whole_whatever_its_example_shows(tmp_path, contrast):
    model, path = mask_rcnn(), tmp_path / "m.onnx"
    c2jax.export_onnx(model, path, pictures(1, 32, 48, contrast), dynamic_axes={"data": {2: "height", 3: "width"}})
    assert {node.domain for node in files.parts(onnx.load(path), onnx.NodeProto)} == {""}
    run = files.runner(path, "the detector")
    for inputs in pictures(1, 56, 24), pictures(3, 16, 40), pictures(2, 24, 24, 0):
        got, wanted = run(inputs), model(inputs)
        assert len(wanted["masks"]) == len(wanted["boxes"]) and bool(len(wanted["boxes"])) == inputs["data"].any()
        assert_same(got, wanted)
