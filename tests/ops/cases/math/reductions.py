import numpy as np

from tests.ops.cases import case, floats, ints

X = floats(2, 3, 4)
AT_ENDS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max}
OVER_AXES = AT_ENDS | {
    "Min": np.min,
    "L1": lambda x, axes: abs(x).sum(axes),
    "L2": lambda x, axes: np.sqrt((x * x).sum(axes)),
}


def leading(reducer, rows, lengths):
    return [reducer(row[:length]) for row, length in zip(rows, lengths, strict=True)]


def at_ends(name, f):
    lengths = np.int32([1, 3, 2])
    return [
        case(f"ReduceFront{name}", X, num_reduce_dim=2, want=lambda x: f(x, (0, 1))),
        case(f"ReduceBack{name}", X, want=lambda x: f(x, 2)),
        case(f"ReduceFront{name}", floats(4, 3), lengths, want=lambda x, n: np.array(leading(f, x.T, n))),
        case(f"ReduceBack{name}", floats(3, 4), lengths, want=lambda x, n: np.array(leading(f, x, n))),
    ]


CASES = [
    *(
        case(f"Reduce{name}", X, axes=(0, -1), keepdims=False, want=lambda x, f=f: f(x, (0, 2)))
        for name, f in OVER_AXES.items()
    ),
    *(row for name, f in AT_ENDS.items() for row in at_ends(name, f)),
    case("ReduceMax", ints(2, 3), want=lambda x: x.max(keepdims=True)),
    case("SumElements", X, average=True, want=np.mean),
    case("SumSqrElements", X, want=lambda x: (x * x).sum()),
    case("LpNorm", X, want=lambda x: (x * x).sum().reshape(1)),
    case("LpNorm", X, p=1, average=True, want=lambda x: abs(x).mean().reshape(1)),
]
