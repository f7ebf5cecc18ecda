"""Dense rules in NumPy, and their sparse forms as a Python loop. The tuners and regularizers are here too."""

from functools import partial

import numpy as np
from numpy.linalg import norm

from tests.ops.cases import case, floats, ints, positive

P, V, N_Z, ONE = floats(4, 3), positive(4, 3), positive(4, 3, 2), positive(1)
LR, ITER = np.float32([-0.1]), np.int64([7])
IDS, ROWS = np.int64([2, 0, 2, 3, 2]), floats(5, 3)


def momentum_sgd(g, m, lr, p=0, nesterov=False):
    new = 0.9 * m + lr * g
    step = 1.9 * new - 0.9 * m if nesterov else new
    return step, new, p - step


def rms_prop(g, v, m, lr):
    v = 0.9 * v + 0.1 * g**2
    m = 0.5 * m + lr * g / np.sqrt(v + 1e-5)
    return m, v, m


def adagrad(p, v, g, lr, decay=1, weight_decay=0, pool=np.asarray):
    g = g + weight_decay * p
    v = decay * v + pool(g**2)
    rate = lr / (np.sqrt(v) + 1e-5)
    return p + rate * g, v, rate, rate * g


def adadelta(p, v, d, g, lr):
    v = 0.95 * v + 0.05 * g**2
    step = np.sqrt((d + 1e-5) / (v + 1e-5)) * g
    return p + lr * step, v, 0.95 * d + 0.05 * step**2


def adam(p, m, v, g, lr, n, pool=np.asarray):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * pool(g**2)
    step = np.sqrt(1 - 0.999 ** (n + 1)) / (1 - 0.9 ** (n + 1)) * m / (np.sqrt(v) + 1e-5)
    return p + lr * step, m, v, step


def smart_decay_adam(p, m, v, last, g, lr, n):
    gap = int(n[0] + 1 - last)
    coasted = sum(0.9**i * m for i in range(1, gap))
    m, v = 0.9**gap * m + 0.1 * g, 0.999**gap * v + 0.001 * g**2
    return p + lr * (coasted + m) / (np.sqrt(v) + 1e-5), m, v, n[0] + 1


def decay_adagrad(p, m, v, g, lr, n):
    m, v = 0.9 * m + 0.1 * g, v + g**2
    return p + lr * (m / (1 - 0.9 ** (n + 1)) / (np.sqrt(v) + 1e-5) + 0.5 * p), m, v


def ftrl(p, n_z, g, alpha, size=np.abs):
    n = n_z[..., 0] + g**2
    z = n_z[..., 1] + g - (np.sqrt(n) - np.sqrt(n_z[..., 0])) / alpha * p
    return -z * np.maximum(1 - 1.5 / size(z), 0) / ((1 + np.sqrt(n)) / alpha + 0.001), np.stack([n, z], -1)


def wngrad(p, b, g, lr):
    rate = lr / (b + 1e-5)
    return p + rate * g, b + (g**2).sum() / (b + 1e-5), rate, rate * g


def storm(p, m, total, g, lr):
    rate = lr / np.cbrt(0.1 + total)
    m = g + (1 - 10 * rate**2) * (m - g)
    return p + rate * m, m


def sequentially(rule, tables, ids, grad=None, *others, outputs=None):
    tables, extras = [table.copy() for table in tables], []
    for i, at in enumerate(ids):
        results = rule(*(table[at] for table in tables), *([] if grad is None else [grad[i]]), *others)
        for table, row in zip(tables, results, strict=False):
            table[at] = row
        extras.append(results[len(tables) :])
    return (*tables, *map(np.stack, zip(*extras, strict=True)))[:outputs]


def sparse(rule, tables, outputs=None, **arguments):
    return lambda *xs: sequentially(partial(rule, **arguments), xs[:tables], *xs[tables:], outputs=outputs)


def sparse_momentum_sgd(g, m, lr, p, ids):
    return sequentially(lambda p, m, g: momentum_sgd(g, m, lr, p)[::-1], (p, m), ids, g)[::-1]


def sparse_storm(p, m, total, g, ids, lr):
    total = total + (g**2).sum()
    return *sequentially(lambda p, m, g: storm(p, m, total, g, lr), (p, m), ids, g), total


def sparse_wngrad(p, b, ids, g, lr):
    return *sequentially(lambda p, g: wngrad(p, b, g, lr)[:1], [p], ids, g), b + (g**2).sum() / b


def counted_adagrad(p, v, ids, g, lr, counter):
    def rule(p, v, seen, g):
        return *adagrad(p, v, g, lr, weight_decay=0.5 * (3 / seen if seen else 1), pool=np.mean)[:2], seen

    return sequentially(rule, (p, v, counter), ids, g, outputs=2)


def row_wise_counter(last, uses, ids, n):
    return sequentially(lambda last, uses: (n[0], 1 + uses * 0.5 ** ((n[0] - last) / 2)), (last, uses), ids)


def vectors(*lists):
    return tuple(map(np.float32, lists))


FIN = vectors([1, 2], [0.5, 0.25], [0.1], [0.3], [1, 2, 3], [0.1, 0.2], [0.3, 0.4], [0.5, 0.6, 0.7, 0.8, 0.9], [3, 4])
FIN_AFTER = vectors(  # as Caffe2 computes it
    [0.55, 1.525],
    [0.45, 0.475],
    [0.107842],
    [0.23023],
    [1, 3.218876, 3],
    [1.55, 2.1],
    [4.65, 8.2],
    [2.75, 12.8, 0.85, 2.009438, 0.557422],
)

SPARSE = [
    case("SparseMomentumSGDUpdate", ROWS, P, LR, P, IDS, momentum=0.9, want=sparse_momentum_sgd),
    case("SparseAdagrad", P, V, IDS, ROWS, LR, weight_decay=0.5, want=sparse(adagrad, 2, 2, weight_decay=0.5)),
    case("RowWiseSparseAdagrad", P, positive(4), IDS, ROWS, LR, want=sparse(adagrad, 2, 2, pool=np.mean)),
    case(
        "RowWiseSparseAdagrad",
        *(P, positive(4), IDS, ROWS, LR, np.float64([1, 2, 4, 0])),
        weight_decay=0.5,
        counter_halflife=3,
        want=counted_adagrad,
    ),
    case("SparseAdadelta", P, V, V, IDS, ROWS, LR, want=sparse(adadelta, 3)),
    case("SparseAdam", P, P, V, IDS, ROWS, LR, ITER, want=sparse(adam, 3)),
    case("RowWiseSparseAdam", P, P, positive(4), IDS, ROWS, LR, ITER, want=sparse(adam, 3, pool=np.mean)),
    case(
        "SmartDecaySparseAdam", P, P, V, ints(4, dtype=np.int64), IDS, ROWS, LR, ITER, want=sparse(smart_decay_adam, 4)
    ),
    case("SparseFtrl", P, N_Z, IDS, ROWS, ONE, lambda1=1.5, want=sparse(ftrl, 2)),
    case("SparseWngrad", P, ONE, IDS, ROWS, LR, want=sparse_wngrad),
    case("SparseStorm", P, P, ONE, ROWS, IDS, LR, want=sparse_storm),
    case(
        "RowWiseCounter", ints(4, dtype=np.int64), np.arange(4.0), IDS, ITER, counter_halflife=2, want=row_wise_counter
    ),
    case("SparseNormalize", P, IDS, norm=2.0, want=sparse(lambda p: [p / max(norm(p) / 2, 1)], 1)),
    case("SparseNormalize", P, IDS, use_max_norm=False, want=sparse(lambda p: [p / norm(p)], 1)),
    case("SparseLpRegularizer", P, IDS, reg_lambda=0.25, want=sparse(lambda p: [0.75 * p], 1)),
    case(
        "SparseLpRegularizer",
        *(P, IDS),
        p=1.0,
        reg_lambda=0.25,
        want=sparse(lambda p: [np.sign(p) * np.maximum(abs(p) - 0.25, 0)], 1),
    ),
    case("EnsureClipped", P, IDS, min=-0.5, want=sparse(lambda p: [np.maximum(p, -0.5)], 1)),
]

CASES = [
    case("MomentumSGD", P, P, LR, momentum=0.9, want=lambda *xs: momentum_sgd(*xs)[:2]),
    case("MomentumSGDUpdate", P, P, LR, P, momentum=0.9, nesterov=True, want=partial(momentum_sgd, nesterov=True)),
    case("RmsProp", P, V, P, LR, momentum=0.5, want=rms_prop),
    case("Adagrad", P, V, P, LR, decay=0.9, weight_decay=0.5, want=partial(adagrad, decay=0.9, weight_decay=0.5)),
    case("Adadelta", P, V, V, P, LR, want=adadelta),
    case("Adam", P, P, V, P, LR, ITER, want=adam),
    case("DecayAdagrad", P, P, V, P, LR, ITER, weight_decay=0.5, want=decay_adagrad),
    case("Ftrl", P, N_Z, P, alpha=0.5, lambda1=1.5, want=partial(ftrl, alpha=0.5)),
    case("GFtrl", P, N_Z, P, ONE, lambda1=1.5, want=partial(ftrl, size=lambda z: norm(z, axis=0) / 2)),
    case("Wngrad", P, ONE, P, LR, want=wngrad),
    case("Storm", P, P, ONE, P, LR, want=lambda p, m, s, g, lr: storm(p, m, s + (g**2).sum(), g, lr)),
    case("YellowFin", *FIN, np.int64([2]), beta=0.5, curv_win_width=3, want=lambda *_: FIN_AFTER),
    case(
        "Lars",
        *(P, P, ONE, ONE, np.float32([9])),
        want=lambda p, g, wd, trust, _: trust / (norm(g) / norm(p) + wd + 0.5),
    ),
    case("LearningRateAdaption", LR, P, P, want=lambda lr, a, b: lr * (1 - 0.01 * (a * b).sum() / norm(a) / norm(b))),
    case(
        "LearningRateAdaption", LR, P, P, normalized_lr_adaption=False, want=lambda lr, a, b: lr - 0.01 * (a * b).sum()
    ),
    case("ClipTensorByScaling", P, np.float32(8), ONE, threshold=2.0, want=lambda x, _, more: x * more / 4),
    case("ClipTensorByScaling", P, ONE, threshold=2.0, want=lambda x, _: x),
    case("WeightScale", P, ITER, stepsize=4, scale=0.5, want=lambda p, _: p / 2),
    case("WeightScale", P, ITER, stepsize=4, upper_bound_iter=8, scale=0.5, want=lambda p, _: p),
    case("EnsureClipped", P, min=-1.0, max=0.5, want=lambda p: p.clip(-1, 0.5)),
    *SPARSE,
]
