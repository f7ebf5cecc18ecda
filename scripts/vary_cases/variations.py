"""Small changes to a recorded case. Each is a label, a net and its inputs. This runs under real Caffe2's Python."""

import copy

import numpy as np
from caffe2.python import workspace

OTHER_DTYPES = {
    "f": ["float32", "float64", "float16", "int32", "int64", "uint8", "bool", "object"],
    "i": ["int32", "int64", "float32", "int16", "uint8", "bool"],
    "u": ["int8", "int32", "float32"],
    "b": ["uint8", "int32", "float32"],
    "O": ["float32"],
}
RESHAPES = {
    "flat": lambda x: x.ravel(),
    "0-d": lambda x: x.ravel()[:1].reshape(()),
    "squeezed": lambda x: x.squeeze(),
    "axis in front": lambda x: x[None],
    "axis behind": lambda x: x[..., None],
    "axis second": lambda x: x[:, None],
    "last axes merged": lambda x: x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]),
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[..., :0],
}
VALUES = {
    "zeros": np.zeros_like,
    "ones": np.ones_like,
    "negated": lambda x: -x,
    "rounded": np.round,
    "large": lambda x: x * 100,
    "last is -1": lambda x: np.append(x.ravel()[:-1], -1).astype(x.dtype).reshape(x.shape),
}


def cast(x, dtype):
    if dtype == "object":
        return np.array([b"%g" % value for value in x.flat], object).reshape(x.shape)
    return (np.round(x * 3) if x.dtype.kind == "f" and dtype[0] in "iu" else x).astype(dtype)


def changed_inputs(inputs):
    """Each input alone, and together with those that are like it."""
    for position, (name, x) in enumerate(list(inputs.items())[:7]):
        changes = [(dtype, lambda y, dtype=dtype: cast(y, dtype)) for dtype in OTHER_DTYPES[x.dtype.kind]]
        for label, change in [*changes, *RESHAPES.items()]:
            if label == "no rows":
                alike = [other for other, y in inputs.items() if y.shape[:1] == x.shape[:1]]
            elif label in RESHAPES:
                alike = [other for other, y in inputs.items() if y.shape == x.shape]
            else:
                alike = [other for other, y in inputs.items() if y.dtype == x.dtype]
            for names in ([name], alike, list(inputs) * (label == "no rows")):
                try:
                    new = {other: change(inputs[other]).copy() for other in names}
                except (IndexError, ValueError):  # the change needs more axes or elements, or numbers
                    continue
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                yield f"input {position}{more}: {label}", {**inputs, **new}
        for label, change in VALUES.items() if x.dtype.kind in "fi" else ():
            yield f"input {position}: {label}", {**inputs, name: np.array(change(x), x.dtype)}


def other_values(argument):
    """The fields that an argument might have had."""
    if argument.HasField("i"):
        yield from ({"i": i} for i in (0, 1, 2, -1, -2))
        yield from ({"f": argument.i}, {"ints": [argument.i]})
    elif argument.HasField("f"):
        yield from ({"f": 0}, {"f": 1}, {"f": -argument.f}, {"i": 1}, {"floats": [argument.f]})
    elif argument.HasField("s"):
        yield from ({"s": argument.s.swapcase()}, {"s": b""})
    elif argument.ints:
        ints = list(argument.ints)
        yield from ({"ints": each} for each in ([], ints[::-1], ints[:1], ints + ints[-1:], [*ints[:-1], -1]))
        yield from ({"i": ints[0]}, {"floats": ints})
    elif argument.floats:
        yield from ({"floats": []}, {"f": argument.floats[0]}, {"ints": [int(x) for x in argument.floats]})


def changed_operators(op):
    def edited(**fields):
        new = copy.deepcopy(op)
        for field, values in fields.items():
            new.ClearField(field)
            getattr(new, field).extend(values)
        return new

    arguments, inputs, outputs, schema = (
        list(op.arg),
        list(op.input),
        list(op.output),
        workspace.C.OpSchema.get(op.type),
    )
    for argument in arguments:
        others = [each for each in arguments if each is not argument]
        yield f"without {argument.name}", edited(arg=others)
        for fields in other_values(argument):
            yield f"{argument.name} {fields}", edited(arg=[*others, type(argument)(name=argument.name, **fields)])
    for name in sorted({each.name for each in schema.args} - {each.name for each in arguments}) if schema else ():
        for fields in ({"i": 1}, {"i": 0}, {"i": -1}, {"f": 0.5}):
            new = edited()
            new.arg.add(name=name, **fields)
            yield f"{name} {fields}", new
    yield "one input less", edited(input=inputs[:-1])
    yield "one input only", edited(input=inputs[:1])
    yield "one input more", edited(input=inputs + inputs[-1:])
    yield "one output less", edited(output=outputs[:-1])
    yield "one output more", edited(output=[*outputs, "more"])
    yield "not in place", edited(output=[f"{name}_new" for name in outputs])
    for position, name in enumerate(inputs[:3]):
        if name not in outputs:
            yield f"in place of input {position}", edited(output=[name, *outputs[1:]])


def variations(net, inputs):
    """Those of the net's inputs and of its last operator, less any that repeat another."""

    def candidates():
        yield "as recorded", net, inputs
        for label, new in changed_inputs(inputs):
            yield label, net, new
        for label, op in changed_operators(net.op[-1]):
            yield label, type(net)(name=net.name, op=[*net.op[:-1], op]), inputs

    distinct = {}
    for label, each, blobs in candidates():
        key = each.SerializeToString(), *((x.dtype.name, x.shape, str(x.tolist())) for x in blobs.values())
        distinct.setdefault(key, (label, each, blobs))
    return list(distinct.values())[1:]
