import numpy as np

from tests.ops.cases import case, floats

PAIR = floats(2, 3), floats(2, 3)

CASES = [
    case("NCCLReduce", *PAIR, root=1, want=np.add),
    case("NCCLAllreduce", *PAIR, want=lambda a, b: (a + b, a + b)),
    case("NCCLBroadcast", *PAIR, root=1, want=lambda a, b: (b, b)),
    case("NCCLAllGather", *PAIR, want=lambda a, b: (np.stack([a, b]),) * 2),
    case("NCCLReduceScatter", *PAIR, want=lambda a, b: tuple(a + b)),
]
