"""The steps of which nets are made. Each adds an operator, or a few, to a `Draft`."""

import math

import numpy as np
from caffe2.python import core
from draft import need

ACTIVATIONS = {
    **{kind: {} for kind in ["Abs", "Atan", "Copy", "Cos", "Cube", "Erf", "Exp", "Gelu", "Mish", "NegateGradient"]},
    **{kind: {} for kind in ["Negative", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Sqr", "Swish", "Tanh"]},
    **{kind: {} for kind in ["Cosh", "EnsureDense", "Sinh", "StopGradient"]},
    "Clip": {"min": -0.6, "max": 1.1},
    "Elu": {"alpha": 0.7},
    "HardSigmoid": {"alpha": 0.3},
    "LeakyRelu": {"alpha": 0.2},
    "ReluN": {"n": 1.3},
    "Scale": {"scale": -1.7},
    "ThresholdedRelu": {"alpha": 0.3},
}


def image(d, *ranks):
    """A blob, its order, its number of channels and its spatial shape."""
    x = d.pick(*ranks)
    order = d.order if d.chance(0.95) else d.choice(["NCHW", "NHWC"])
    shape = d.shape(x)
    return (x, order, shape[1], shape[2:]) if order == "NCHW" else (x, order, shape[-1], shape[1:-1])


def laid_out(order, rows, channels, spatial):
    return (rows, channels, *spatial) if order == "NCHW" else (rows, *spatial, channels)


def divisor(d, n):
    need(n)
    return d.choice([k for k in range(1, n + 1) if n % k == 0])


def spelt(d, name, values, parts="hw"):
    """One of the ways to write a window's argument."""
    if len(values) == len(parts) and len(set(values)) == 1 and d.chance(0.7):
        return {name: values[0]}
    if len(values) == len(parts) and d.chance(0.5):
        return {f"{name}_{part}": values[i] for i, part in enumerate(parts)}
    return {f"{name}s": values}


def window(d, size, legacy=(1, 2)):
    """A kernel's shape, and the arguments that state it with strides and padding."""
    kernel = [d.choice([1, 2, 3, 3])] * len(size) if d.chance(0.6) else [d.integer(1, min(n + 1, 4)) for n in size]
    arguments = spelt(d, "kernel", kernel)
    if d.chance(0.4):
        arguments.update(spelt(d, "stride", [2] * len(size) if d.chance(0.5) else [d.integer(1, 3) for _ in size]))
    if legacy and d.chance(0.15) and min(np.subtract(size, kernel)) >= 0:
        arguments["legacy_pad"] = d.choice(legacy)
    elif d.chance(0.7):
        even = d.chance(0.6)
        arguments.update(spelt(d, "pad", [k // 2 if even else d.integer(0, k - 1) for k in kernel * 2], "tlbr"))
    return kernel, arguments


def filters(d, order, rows, channels, kernel, outputs):
    w = d.weight(*laid_out(order, rows, channels, kernel), scale=max(channels * math.prod(kernel), 1) ** -0.5)
    return [w, d.weight(outputs)] if d.chance(0.7) else [w]


def without_gradient(d, kind, inputs, **arguments):
    """For the operators that Caffe2 cannot differentiate."""
    d.add("StopGradient", [d.add(kind, inputs, data=False, **arguments)])


def conv(d):
    x, order, channels, size = image(d, 3, 4, 5)
    group = d.choice([1, 1, 1, channels, divisor(d, channels)])
    outputs = channels if d.chance(0.4) else d.choice(d.channels) if group == 1 else group * d.integer(1, 2)
    kernel, arguments = window(d, size)
    if d.chance(0.2) and "legacy_pad" not in arguments:
        arguments.update(spelt(d, "dilation", [d.integer(1, 2) for _ in size]))
    inputs = [x, *filters(d, order, outputs, channels // group, kernel, outputs)]
    d.add(d.choice(["Conv", "Conv", f"Conv{len(size)}D"]), inputs, order=order, group=group, **arguments)


def conv_3x3(d):
    """The commonest kind of convolution."""
    x, order, channels, _ = image(d, 4)
    outputs, pads = d.choice(d.channels), [1] * 4 if d.chance(0.6) else [d.integer(0, 2) for _ in range(4)]
    d.add("Conv", [x, *filters(d, order, outputs, channels, (3, 3), outputs)], order=order, kernel=3, pads=pads)


def conv_block(d):
    """What the passes fold and fuse."""
    d.choice([conv, conv_3x3])(d)
    for _ in range(d.integer(1, 3)):
        d.choice([batch_norm, affine, per_channel, per_channel, total, relu])(d)


def conv_transpose(d):
    x, order, channels, size = image(d, 4)
    group, (kernel, arguments) = d.choice([1, divisor(d, channels)]), window(d, size, legacy=())
    each = d.integer(1, 3)
    inputs = [x, *filters(d, order, channels, each, kernel, each * group)]
    strides = [np.min(value) for name, value in arguments.items() if name.startswith("stride")]
    adj = d.maybe(1, 0.5 * (min(strides, default=1) > 1))  # at a whole stride, Caffe2 reads out of bounds
    d.add("ConvTranspose", inputs, order=order, group=group, adj=adj, **arguments)


def pool(d):
    x, order, _, size = image(d, 3, 4, 5)
    kind = d.choice(["MaxPool", "AveragePool"])
    arguments = {"global_pooling": 1} if d.chance(0.15) else window(d, size, legacy=(1, 2, 3))[1]
    include = d.maybe(1, 0.3 * (kind == "AveragePool"))
    d.add(kind + d.choice(["", "", f"{len(size)}D"]), [x], order=order, count_include_pad=include, **arguments)


def batch_norm(d):
    x, order, channels, size = image(d, 3, 4, 5)
    inputs = [x, d.weight(channels), d.weight(channels), d.uniform(channels, low=-1), d.uniform(channels)]
    arguments = {"order": order, "epsilon": d.maybe(0.01)}
    if d.chance(0.7):
        d.add("SpatialBN", inputs, is_test=1, **arguments)
    else:
        need(d.shape(x)[0] * math.prod(size) > 2)
        d.add("SpatialBN", inputs, [None, *inputs[3:], None, None], is_test=0, momentum=d.maybe(0.7), **arguments)


def affine(d):
    x, order, channels, _ = image(d, 3, 4, 5)
    d.add("AffineChannel", [x, d.weight(channels), d.weight(channels)], order=order, is_learnable=d.maybe(1))


def per_channel(d):
    x, order, channels, size = image(d, 3, 4, 5)
    shape, arguments = d.choice(
        [
            ((channels,), {"broadcast": 1, "axis": 1 if order == "NCHW" else len(size) + 1}),
            ((channels,), {"broadcast": 1, "axis_str": "C", "order": order}),
            (laid_out(order, 1, channels, [1] * len(size))[d.integer(0, 1) :], {}),
            (d.shape(x)[-1:], {"broadcast": d.maybe(1)}),
            (d.choice([(), (1,)]), {"broadcast": d.maybe(1)}),
        ]
    )
    d.add(d.choice(["Add", "Add", "Mul", "Mul", "Sub"]), [x, d.weight(*shape)], **arguments)


def image_layer(d):
    x, order, channels, size = image(d, 4)
    kind = d.choice(["ChannelShuffle", "GroupNorm", "InstanceNorm", "LRN", "PRelu", "PadImage", "ResizeNearest"])
    if kind == "ChannelShuffle":
        d.add(kind, [x], group=divisor(d, channels), order=order)
    elif kind in ("GroupNorm", "InstanceNorm"):
        need(math.prod(size) > 2)
        group = divisor(d, channels) if kind == "GroupNorm" else None
        d.add(kind, [x, d.weight(channels), d.weight(channels)], 3, group=group, order=order, epsilon=0.01)
    elif kind == "LRN":
        d.add(kind, [x], 2, size=d.choice([1, 3, 5]), alpha=0.3, beta=0.75, bias=d.maybe(2.0), order=order)
    elif kind == "PRelu":
        d.add(kind, [x, d.weight(d.choice([1, channels]))], order=order)
    elif kind == "PadImage":
        pads = spelt(d, "pad", [d.integer(0, min(n - 1, 2)) for n in size * 2], "tlbr")
        d.add(kind, [x], mode=d.choice(["constant", "reflect", "edge"]), value=d.maybe(0.5), order=order, **pads)
    else:
        d.add(kind, [x], height_scale=d.choice([0.5, 1.0, 2.0]), width_scale=d.choice([1.5, 2.0]), order=order)


def rearrange_image(d):
    x, _, _, size = image(d, 4)
    kind = d.choice(["NCHW2NHWC", "NHWC2NCHW", "Im2Col", "UpsampleBilinear"])
    if kind == "Im2Col":
        d.add(kind, [x], order=d.order, kernel=d.integer(1, min(*size, 2)), stride=d.maybe(2), pad=d.maybe(1))
    elif kind == "UpsampleBilinear":
        d.add(kind, [x], height_scale=d.choice([1.0, 2.0]), width_scale=d.choice([1.5, 2.0]))
    else:
        d.add(kind, [x])
        d.order = kind[-4:]


def relu(d):
    d.add("Relu", [d.pick()])


def activation(d):
    kind = d.choice(sorted(ACTIVATIONS))
    d.add(kind, [d.pick(*range(7))], **ACTIVATIONS[kind])


def positive(d):
    kind = d.choice(["Log", "Sqrt", "Rsqrt", "Reciprocal", "Pow", "Logit"])
    d.add(kind, [d.add("Sigmoid", [d.pick()])], exponent=d.choice([2.0, 0.5, -1.5]) if kind == "Pow" else None)


def dropout(d):
    d.add("Dropout", [d.pick()], 2, is_test=0, ratio=0.0)


def binary(d):
    """NumPy's broadcasting in both directions, or Caffe2's own."""
    x, kind, arguments = d.pick(*range(7)), d.choice(["Add", "Sub", "Mul", "Div"]), {}
    shape, legacy = d.shape(x), d.chance(0.4)
    start = d.integer(0, len(shape))
    if legacy:
        shape, arguments = shape[start : d.integer(start, len(shape))], {"broadcast": 1, "axis": start}
    else:
        shape = [1 if d.chance(0.3) else d.integer(1, 3) if n == 1 else n for n in shape[start:]]
    other = d.uniform(*shape) if kind == "Div" else d.weight(*shape) if legacy or d.chance(0.4) else d.pick(*range(7))
    d.add(kind, [other, x] if not legacy and kind != "Div" and d.chance(0.4) else [x, other], **arguments)


def total(d):
    x, kind = d.pick(), d.choice(["Sum", "Sum", "Add", "Add", "Mul", "Sub", "Mean", "Max", "Min", "WeightedSum"])
    terms = [x, *(d.like(x) for _ in range(1 if kind in ("Add", "Mul", "Sub") else d.choice([0, 1, 1, 2])))]
    d.random.shuffle(terms)
    if kind == "WeightedSum":
        d.add(kind, [name for term in terms for name in (term, d.weight(1))], grad_on_w=1)
    else:
        d.add(kind, terms)


def repeat(d):
    """An earlier operator again, on the same blob or on another: its weights are shared."""
    need(d.ops)
    op = d.choice(d.ops)
    need(op.output[0] in d.results and set(op.input).isdisjoint(op.output))
    again = op.input[0] not in d.results or d.chance(0.5)
    arguments = {a.name: core.utils.ArgsToDict([a])[a.name] for a in op.arg}
    arguments = {name: list(value) if hasattr(value, "extend") else value for name, value in arguments.items()}
    d.add(op.type, [op.input[0] if again else d.like(op.input[0]), *op.input[1:]], len(op.output), **arguments)


def concat(d):
    x = d.pick()
    axis, stack = d.axis(x), d.chance(0.15) and len(d.shape(x)) < 5
    shape = list(d.shape(x))
    shape[axis] = d.integer(0, 3)
    parts = [x, *(d.like(x) if stack or d.chance(0.7) else d.input(*shape) for _ in range(d.integer(0, 2)))]
    if len(shape) == 4 and d.chance(0.3):
        d.add("Concat", parts, 2, order=d.order)
    else:
        d.add("Concat", parts, 2, axis=axis, add_axis=int(stack) or None)


def split(d):
    x = d.pick()
    axis = d.axis(x)
    size, cut = d.shape(x)[axis], d.integer(0, d.shape(x)[axis])
    sizes = [cut, size - cut] if 0 < cut < size else None
    count = 2 if sizes else min(divisor(d, size), 3)
    if sizes and d.chance(0.3):
        d.add("Split", [x, d.feed(np.int32(sizes), weight=True)], count, axis=axis)
    else:
        d.add("Split", [x], count, axis=axis, split=sizes)
    d.results += d.ops[-1].output[1:]


def reshape(d):
    x = d.pick()
    shape, way = d.shape(x), d.integer(0, 6)
    first = divisor(d, math.prod(shape))
    new = d.choice([[first, -1], [0, -1], [-1, *shape[1:]], [*shape[::-1]], [first, 1, -1, 1]])
    if way == 0:
        d.add("Reshape", [x], 2, shape=new)
    elif way == 1:
        d.add("Reshape", [x, d.feed(np.int64(new), weight=d.chance(0.7))], 2)
    elif way == 2:
        flat = d.add("FlattenToVec", [x])
        d.add("Reshape", [flat, d.add("Shape", [d.add("StopGradient", [x], data=False)])], 2)
    elif way == 3:
        d.add("Flatten", [x], axis=d.maybe(d.integer(0, len(shape))))
    elif way == 4:
        need(len(shape) < 5)
        d.add("ExpandDims", [x], dims=[d.integer(0, len(shape))])
    elif way == 5:
        need(1 in shape)
        d.add("Squeeze", [x], dims=[shape.index(1)])
    else:
        need(len(shape) < 5)
        d.add("PrependDim", [x], dim_size=divisor(d, shape[0]))


def transpose(d):
    x = d.pick()
    rank = len(d.shape(x))
    d.add("Transpose", [x], axes=d.maybe(d.random.sample(range(rank), rank), 0.8))


def cut(d):
    x = d.pick()
    axis, shape = d.axis(x, negative=False), d.shape(x)
    need(shape[axis])
    starts, ends = [0] * len(shape), [-1] * len(shape)
    starts[axis] = d.integer(0, shape[axis] - 1)
    ends[axis] = d.integer(starts[axis] + 1, shape[axis]) - (shape[axis] + 1) * d.chance(0.3)
    if d.chance(0.3):
        d.add("Slice", [x, *(d.feed(np.int32(each), weight=True) for each in (starts, ends))])
    else:
        d.add("Slice", [x], starts=starts, ends=ends)


def tile(d):
    x = d.pick()
    if d.chance(0.5):
        d.add("Tile", [x], tiles=d.integer(1, 3), axis=d.axis(x))
    else:
        d.add("Expand", [x, d.feed(np.int64([d.integer(1, 3) if n == 1 else n for n in d.shape(x)]), weight=True)])


def dense(d):
    x, outputs = d.pick(2, 3, 4, 5), d.choice(d.channels)
    axis = d.integer(1, len(d.shape(x)) - 1)
    width, kind = math.prod(d.shape(x)[axis:]), d.choice(["FC", "FC", "FC", "FCTransposed"])
    w = d.weight(*((outputs, width) if kind == "FC" else (width, outputs)), scale=max(width, 1) ** -0.5)
    d.add(kind, [x, w, d.weight(outputs)], axis=axis)


def product(d):
    x, first, second = d.pick(2, 3, 4), d.integer(0, 1), d.integer(0, 1)
    batch, shape = d.shape(x)[:-2], [d.shape(x)[-1 - first], d.integer(1, 5)]
    broadcast = bool(batch) and d.chance(0.3)
    other = d.weight(*(() if broadcast else batch), *(shape[::-1] if second else shape))
    other = d.like(x) if first != second and d.chance(0.4) else other
    kind, arguments = "BatchMatMul" if batch else "MatMul", {"trans_a": first, "trans_b": second}
    if broadcast:
        without_gradient(d, kind, [x, other], broadcast=1, **arguments)
    else:
        d.add(kind, [x, other], **arguments)


def reduce(d):
    x = d.pick()
    rank = len(d.shape(x))
    need(d.values[x].size)
    if d.chance(0.4):
        kind = f"Reduce{d.choice(['Front', 'Back'])}{d.choice(['Sum', 'Mean', 'Max'])}"
        d.add(kind, [x], num_reduce_dim=d.integer(1, rank))
        return
    kind = d.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "Moments"])
    axes = d.maybe(sorted(d.random.sample(range(rank), d.integer(1, rank))), 0.9)
    d.add(kind, [x], 1 + (kind == "Moments"), axes=axes, keepdims=d.maybe(0))
    d.results += d.ops[-1].output[1:]


def normalize(d):
    x, kind = d.pick(), d.choice(["Softmax", "Softmax", "LayerNorm", "Normalize", "Glu", "ElementwiseLinear"])
    axis = d.axis(x)
    width = math.prod(d.shape(x)[axis:])
    if kind == "LayerNorm":
        both = [d.weight(width), d.weight(width)] if d.chance(0.5) else []
        d.add(kind, [x, *both], 3, axis=axis, epsilon=0.01, elementwise_affine=len(both) // 2)
    elif kind == "ElementwiseLinear":
        d.add(kind, [x, d.weight(width), d.weight(width)], axis=axis)
    elif kind == "Glu":
        without_gradient(d, kind, [x], dim=axis if axis >= 0 else None)
    else:
        d.add(kind, [x], axis=axis)


def loss(d):
    x, way = d.pick(), d.integer(0, 5)
    shape = d.shape(x)
    need(d.values[x].size)
    if way == 0:
        weights = [d.uniform(shape[0])] if d.chance(0.3) else []
        d.add("SoftmaxWithLoss", [x, d.ids(math.prod(shape[1:]), shape[0]), *weights], 2, False, scale=d.maybe(0.5))
        d.results.append(d.ops[-1].output[1])
    elif way == 1:
        need(len(shape) == 2)
        d.add("LabelCrossEntropy", [d.add("Softmax", [x]), d.ids(shape[1], shape[0])])
    elif way == 2:
        d.add("SigmoidCrossEntropyWithLogits", [x, d.uniform(*shape, low=0, high=1)])
    elif way == 3:
        d.add(d.choice(["SquaredL2Distance", "L1Distance", "DotProduct", "CosineSimilarity"]), [x, d.like(x)])
    elif way == 4:
        d.add("LpNorm", [x], p=d.integer(1, 2), average=d.integer(0, 1))
    else:
        d.add(d.choice(["AveragedLoss", "SumElements"]), [x])


def table(d):
    return d.pick() if d.chance(0.6) else d.weight(7, d.choice([1, 4]))


def gather(d):
    x = table(d)
    axis, shape = d.axis(x, negative=False), d.choice([(1,), (3,), (5,), (2, 2)])
    ids = d.ids(d.shape(x)[axis], *shape, dtype=d.choice([np.int32, np.int64]))
    need(len(d.shape(x)) + len(shape) < 7)
    if axis == 1 and d.chance(0.5):
        d.add("BatchGather", [x, ids])
    else:
        d.add("Gather", [x, ids], axis=axis or None)


def segments(d):
    x, sparse = table(d), d.chance(0.5)
    rows = d.integer(1, 8) if sparse else d.shape(x)[0]
    need(rows)
    ids = [d.ids(d.shape(x)[0], rows, dtype=d.choice([np.int32, np.int64]))] if sparse else []
    form, groups = d.choice(["Lengths", "Lengths", "SortedSegment", "UnsortedSegment"]), d.integer(1, 4)
    members = d.numbers.randint(groups, size=rows)
    if form == "Lengths":
        members = np.bincount(members, minlength=groups)
    elif form == "SortedSegment":
        members = np.sort(np.unique(members, return_inverse=True)[1])
    reducer = d.choice(["Sum", "Mean", "WeightedSum"] + ["Max"] * (form == "Lengths" and not sparse))
    weights = [d.uniform(rows)] if reducer == "WeightedSum" else []
    d.add("Sparse" * sparse + form + reducer, [x, *weights, *ids, d.feed(np.int32(members))])


def select(d):
    x, way = d.pick(), d.integer(0, 4)
    need(d.values[x].size)
    if way == 0:
        d.add("TopK", [x], 2, k=d.integer(1, d.shape(x)[-1]))
    elif way == 1:
        without_gradient(d, "Cast", [d.add(d.choice(["ArgMax", "ArgMin"]), [x], axis=d.axis(x, negative=False))], to=1)
    elif way == 2:
        without_gradient(d, "Where", [d.add(d.choice(["GT", "LE"]), [x, d.input(*d.shape(x))]), x, d.like(x)])
    elif way == 3:
        without_gradient(d, "Cast", [d.add("Cast", [x], to=d.choice([2, 5, 10, 13]))], to=1)
    else:
        without_gradient(d, d.choice(["Floor", "Ceil", "Sign"]), [x])


ON_IMAGES = [conv, conv, conv_block, conv_block, conv_transpose, pool, pool, batch_norm, affine, per_channel]
ON_IMAGES += [image_layer, image_layer, relu, activation, total, total, concat, repeat]
ON_ANY = [activation, relu, positive, dropout, binary, binary, total, repeat, concat, split, reshape, reshape]
ON_ANY += [transpose, cut, tile, dense, dense, product, reduce, reduce, normalize, loss, gather, segments, segments]
ON_ANY += [select, rearrange_image]
