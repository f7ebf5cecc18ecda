import numpy as np

from tests.ops.cases import case, floats

f = np.float32
INFO = f([[40, 60, 2]])
SMALL, LARGE, MIDDLE = [0, 0, 0, 9, 9], [0, 0, 0, 299, 299], [0, 0, 0, 149, 149]
LEVELS = (f([SMALL, LARGE]), f([MIDDLE]), f([0.5, 0.9]), f([0.1]))
TWO_LEVELS = {"roi_min_level": 3, "roi_max_level": 4}
# A parabola that peaks at column 1.25 and row 1 with the value 0.
PARABOLA = f(-((np.arange(3) - 1.25) ** 2) - (np.arange(3)[:, None] - 1) ** 2)[None, None]

CASES = [
    case(
        "BBoxTransform",
        f([[0, 4, 8, 22, 26]]),
        f([[0, 0, 0, 0, 1, 0, 0, np.log(2)]]),
        INFO,
        weights=(2, 2, 1, 1),
        want=lambda *_: (f([[4, 8, 22, 26, 14, 0, 32, 36]]), f([1])),
    ),
    case(
        "GenerateProposals",
        f([[[[0.2, 0.9, 0.5]]]]),
        np.zeros((1, 4, 1, 3), f),
        INFO,
        f([[-10, 0, 19, 9]]),
        spatial_scale=0.125,
        min_size=2,
        want=lambda *_: (f([[0, 0, 0, 27, 9], [0, 6, 0, 35, 9]]), f([0.9, 0.5])),
    ),
    case(
        "BoxWithNMSLimit",
        f([[0, 0.6, 0.7], [0, 0.8, 0.01]]),
        f([[0, 0, 9, 9], [1, 0, 9, 9]]),
        cls_agnostic_bbox_reg=True,
        want=lambda *_: (f([0.8, 0.7]), f([[1, 0, 9, 9], [0, 0, 9, 9]]), f([1, 2]), f([2]), [1, 0], [[0, 1, 1]]),
    ),
    case("CollectRpnProposals", *LEVELS, rpn_max_level=3, rpn_post_nms_topN=2, want=lambda *_: f([LARGE, SMALL])),
    case(
        "DistributeFpnProposals",
        f([LARGE, SMALL, MIDDLE]),
        **TWO_LEVELS,
        want=lambda _: (f([SMALL, MIDDLE]), f([LARGE]), [2, 0, 1]),
    ),
    case(
        "CollectAndDistributeFpnRpnProposals",
        *LEVELS,
        rpn_max_level=3,
        **TWO_LEVELS,
        want=lambda *_: (f([LARGE, SMALL, MIDDLE]), f([SMALL, MIDDLE]), f([LARGE]), [2, 0, 1]),
    ),
    case("BatchPermutation", floats(3, 2), np.int32([2, 0, 1]), want=lambda x, order: x[order]),
    case(
        "HeatmapMaxKeypoint",
        PARABOLA,
        f([[10, 20, 16, 29]]),
        should_output_softmax=True,
        want=lambda x, _: f([[[13.5], [24.5], [0], [np.exp(x.max()) / np.exp(x).sum()]]]),
    ),
]
