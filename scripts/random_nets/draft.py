"""A net in the making. Caffe2 runs each operator as it is added, so it alone decides what is valid."""

import itertools
import random
from contextlib import contextmanager

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace


class UnfitError(RuntimeError):
    """A step does not suit the blobs at hand."""


def need(condition):
    if not condition:
        raise UnfitError


class Draft:
    """Every blob is written once, except SpatialBN's running statistics. `reusing_names` changes that."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.RandomState(seed)
        self.choice, self.integer = self.random.choice, self.random.randint
        self.ops, self.values, self.serials = [], {}, itertools.count()
        self.inputs, self.weights = [], []  # the blobs that are fed
        self.results, self.shared = [], []  # what later steps may take as data, and as weights
        self.order, self.channels = "NCHW", [1, 2, 3, 4, 6]

    def chance(self, probability):
        return self.random.random() < probability

    def maybe(self, value, probability=0.5):
        """An argument, or None to leave it out."""
        return value if self.chance(probability) else None

    def shape(self, name):
        return self.values[name].shape

    def axis(self, name, negative=True):
        rank = len(self.shape(name))
        return self.integer(0, rank - 1) - rank * (negative and self.chance(0.25))

    def pick(self, *ranks):
        """Usually the latest result, so that nets are deep. The others give a blob several readers."""
        fit = [name for name in self.results if len(self.shape(name)) in (ranks or range(1, 7))]
        need(fit)
        return fit[-1] if self.chance(0.75) else self.choice(fit)

    def like(self, name):
        """Any blob of the same shape, which may be this one."""
        alike = [other for other in self.results if self.shape(other) == self.shape(name)]
        if self.chance(0.7 if len(alike) > 1 else 0.2):
            return self.choice(alike)
        return (self.input if self.chance(0.5) else self.weight)(*self.shape(name))

    def feed(self, value, weight=False):
        name = f"{'w' if weight else 'x'}{next(self.serials)}"
        (self.weights if weight else self.inputs).append(name)
        self.values[name] = value = np.asarray(value, np.float32 if value.dtype.kind == "f" else None)
        workspace.FeedBlob(name, value)
        return name

    def input(self, *shape):
        return self.feed(self.numbers.standard_normal(shape))

    def uniform(self, *shape, low=0.5, high=1.5):
        return self.feed(self.numbers.uniform(low, high, shape), weight=True)

    def ids(self, bound, *shape, dtype=np.int32):
        need(bound)
        return self.feed(self.numbers.randint(bound, size=shape).astype(dtype), weight=self.chance(0.3))

    def weight(self, *shape, scale=1.0):
        """New, or shared with an earlier operator, and now and then computed, for constant folding to find."""
        alike = [name for name in self.shared if self.shape(name) == shape]
        if alike and self.chance(0.6):
            return self.choice(alike)
        turned = len(shape) > 1 and self.chance(0.05)
        value = scale * self.numbers.standard_normal(shape[::-1] if turned else shape)
        name = self.feed(value, weight=self.chance(0.95))
        if turned or self.chance(0.05):
            name = self.add("Transpose" if turned else self.choice(["Tanh", "Negative", "Copy"]), [name], data=False)
        self.shared.append(name)
        return name

    def add(self, kind, inputs, outputs=1, data=True, **arguments):
        """`outputs` is a count, or a list with None for each new blob. Returns the first."""
        outputs = [None] * outputs if isinstance(outputs, int) else outputs
        outputs = [name or f"y{next(self.serials)}" for name in outputs]
        op = core.CreateOperator(kind, inputs, outputs, **{k: v for k, v in arguments.items() if v is not None})
        workspace.RunOperatorOnce(op)
        for name in outputs:
            value = self.values.setdefault(name, workspace.FetchBlob(name))
            need(isinstance(value, np.ndarray) and value.size < 2**22 and (np.abs(value) < 1e4).all())
        self.ops.append(op)
        if data and self.values[outputs[0]].dtype == np.float32:
            self.results.append(outputs[0])
        return outputs[0]

    @contextmanager
    def attempt(self):
        """Takes back a step that does not fit, or that Caffe2 refuses."""
        lists = [self.ops, self.inputs, self.weights, self.results, self.shared]
        before = [(each, len(each)) for each in lists]
        try:
            yield
        except RuntimeError:
            for each, length in before:
                del each[length:]

    def reusing_names(self, outputs):
        """The same operators, writing in place or over blobs that are done with, and each blob's new name."""
        last_read = {name: index for index, op in enumerate(self.ops) for name in op.input if name not in outputs}
        eagerness, names, held, ops = self.choice([0, 0.5, 0.9]), {}, {}, []
        for index, original in enumerate(self.ops):
            op, result = writing(original, original.output[0]), original.output[0]
            op.input[:] = [names.get(name, name) for name in original.input]
            held.update({names.get(name, name): name for name in original.input})
            done = [name for name, blob in held.items() if last_read.get(blob, np.inf) <= index]
            done = [name for name in done if self.values[held[name]].dtype == self.values[result].dtype]
            same = [name for name in done if name in op.input and self.shape(held[name]) == self.shape(result)]
            in_place = [name for name in same if name not in op.output and is_allowed(writing(op, name))]
            free = [name for name in done if name not in op.input]
            if in_place and self.chance(eagerness):
                names[result] = self.choice(in_place)
            elif free and self.chance(eagerness / 4):
                names[result] = self.choice(free)
            held[names.get(result, result)] = result
            ops.append(writing(op, names.get(result, result)))
        return ops, names


def writing(op, name):
    copy = caffe2_pb2.OperatorDef.FromString(op.SerializeToString())
    copy.output[0] = name
    return copy


def is_allowed(op):
    if any(argument.name == "is_learnable" for argument in op.arg):  # refused only when it runs
        return False
    try:
        return workspace.CreateNet(caffe2_pb2.NetDef(name="trial", op=[op]), overwrite=True)
    except RuntimeError:
        return False
