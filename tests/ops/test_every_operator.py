"""What every operator must do, driven by the table in `cases`."""

import warnings
from functools import partial

import jax
import numpy as np
import pytest

import c2jax
from c2jax.ops.registry import functions, positions
from c2jax.values import DeviceObject, Int8Tensor, is_float, is_strings
from tests.ops.cases import Case, all_cases

CASES = all_cases()
OPERATORS = {name: op for name, op in functions().items() if not name.startswith("c2jax::")}  # those are internal

# Operators that never compile: their shapes depend on data, or they handle strings or files.
HOST = {"BooleanMask", "GivenTensorStringFill", "SampleAs", "Unique"}
HOST |= {name for name in OPERATORS if name.removeprefix("Sparse").startswith("SortedSegment")}
HOST |= {"ByteWeightDequant", "FusedRandRowwiseQuantizedToFloat", "SparseLengthsSumSparseLookup"}
HOST |= {"FlexibleTopK", "HSoftmax", "HSoftmaxSearch", "HuffmanTreeHierarchy", "StumpFuncIndex"}
HOST |= {"LengthsGather", "LengthsPartition", "Partition", "GatherByKey", "KeySplit", "BooleanUnmask", "SplitByLengths"}
HOST |= {"GatherRanges", "RemoveDataBlocks", "FindDuplicateElements", "UnpackSegments", "PadEmptySamples"}
HOST |= {"MergeIdLists", "DenseVectorToIdList", "SparseDropoutWithReplacement"}
for family in ("data.collectors", "data.datasets", "data.dictionaries", "sparse.feature_maps", "tensor.strings"):
    HOST |= {name for name, op in OPERATORS.items() if op.function.__module__ == f"c2jax.ops.{family}"}
HOST |= {"BoxWithNMSLimit", "GenerateProposals", "CollectAndDistributeFpnRpnProposals"}
HOST |= {"CollectRpnProposals", "DistributeFpnProposals"}
HOST |= {"PackRNNSequence", "UnpackRNNSequence", "CTCGreedyDecoder", "CTCBeamSearchDecoder"}

# These falsify their gradient on purpose, or round to half precision. Their slopes are tested one by one.
NO_TRUE_SLOPE = {"HSoftmax", "LambdaRankNdcg", "FloatToHalf", "HalfToFloat", "NegateGradient", "StopGradient"}

# These tests compile hundreds of tiny programs and run each a few times.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def traits(case):
    operator = OPERATORS[case.op]
    defaults = {p.name: p.default for p in operator.signature.arguments.values()}
    return operator.declared_for(defaults | case.arguments, len(case.inputs))


def compiles(case):
    return not (traits(case).host or traits(case).literal or any(map(is_strings, case.draw())))


def bind(case, inputs, free):
    """The operator as a function of the inputs at the positions `free`, with a tuple of outputs."""

    def function(*values):
        varied = dict(zip(free, values, strict=True))
        key = {"key": jax.random.key(0)} if traits(case).random else {}
        result = OPERATORS[case.op].function(*(varied.get(i, x) for i, x in enumerate(inputs)), **case.arguments, **key)
        return as_tuple(result)

    return function


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else () if result is None else (result,)


def traceable(case):
    static = positions(traits(case).static, OPERATORS[case.op].signature.parameters(len(case.inputs)))
    return [i for i, x in enumerate(case.draw()) if i not in static and not is_strings(x)]


def varied(case):
    if not traits(case).differentiable:
        return []
    drawn = [i for i in traceable(case) if callable(case.inputs[i]) and is_float(case.draw()[i])]
    return drawn if case.wrt is None else list(case.wrt)


def rows(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.op)


def test_every_operator_has_a_row_and_a_public_name():
    covered = {OPERATORS[case.op].function for case in CASES}
    public = {getattr(c2jax.ops, name) for name in dir(c2jax.ops) if not name.startswith("_")}
    built_in = {name: op for name, op in OPERATORS.items() if op.function.__module__.startswith("c2jax.ops")}
    assert [name for name, op in built_in.items() if op.function not in covered] == []
    assert [name for name, op in built_in.items() if op.function not in public] == []
    assert [name for name, op in built_in.items() if not op.function.__doc__] == []


def test_every_differentiable_operator_has_a_row_that_checks_its_gradient():
    checked = {OPERATORS[case.op].function for case in CASES if varied(case)}
    assert {
        c.op for c in CASES if traits(c).differentiable and OPERATORS[c.op].function not in checked
    } == NO_TRUE_SLOPE


def test_only_the_pinned_operators_need_the_host():
    compiled = {OPERATORS[case.op].function for case in CASES if not traits(case).host}
    assert {case.op for case in CASES if OPERATORS[case.op].function not in compiled} == HOST


@rows(CASES)
def test_matches_numpy_under_jit(case: Case):
    inputs = case.draw()
    free = traceable(case) if compiles(case) else []
    with jax.enable_x64(True):
        function = bind(case, inputs, free)
        outputs = (quick_jit(function) if compiles(case) else function)(*(inputs[i] for i in free))
    assert case.want or traits(case).random, "a row says what it wants"
    wanted = as_tuple(case.want(*inputs)) if case.want else ()
    assert len(outputs) >= len(wanted)
    for got, want in zip(outputs, wanted, strict=False):
        got = got.data if isinstance(got, Int8Tensor) else got
        assert np.shape(got) == np.shape(want)
        if is_float(got):
            tolerance = 4e-3 if got.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(jax.device_get(got), want)


@rows([case for case in CASES if compiles(case)])
def test_traces_under_vmap_and_grad_in_32_bit_mode(case: Case):
    inputs, free = case.draw(), traceable(case)
    function = bind(case, inputs, free)
    with warnings.catch_warnings(action="error"):
        batch = [jax.tree.map(lambda x: np.stack([x] * 3), inputs[i]) for i in free]
        many = jax.eval_shape(jax.vmap(function, axis_size=3), *batch)
        if wrt := varied(case):
            total = lambda *xs: sum(y.sum() for y in bind(case, inputs, wrt)(*xs) if is_float(y))  # noqa: E731
            assert jax.eval_shape(jax.grad(total), *(inputs[i] for i in wrt)).shape == inputs[wrt[0]].shape
    assert all(y.shape[0] == 3 for y in jax.tree.leaves(many))
    for got, want in zip(many, as_tuple(case.want(*inputs)) if case.want else (), strict=False):
        leaves = jax.tree.leaves(want) if isinstance(want, DeviceObject) else [want]
        assert [y.shape[1:] for y in jax.tree.leaves(got)] == [np.shape(leaf) for leaf in leaves]


@rows([case for case in CASES if varied(case)])
def test_gradient_matches_finite_differences(case: Case):
    """Only the operator and its pullback are compiled. The sums over their results are left to NumPy."""
    wrt, step = varied(case), 1e-6
    free = traceable(case) if compiles(case) else wrt

    def draw(seed):
        return [x.astype(np.float64) if is_float(x) else x for x in case.draw(seed)]

    def weights(y):
        return np.cos(np.arange(y.size) + 1.0).reshape(y.shape).astype(y.dtype)

    def outputs_and_gradients(moved, values):
        def floats(moved):
            return [y for y in bind(case, draw(0), free)(*(moved.get(i, values[i]) for i in free)) if is_float(y)]

        outputs, pullback = jax.vjp(floats, moved)
        return outputs, *pullback([weights(y) for y in outputs])

    evaluate = quick_jit(outputs_and_gradients) if compiles(case) else outputs_and_gradients
    for seed in range(3):
        inputs, rng = draw(seed), np.random.default_rng(seed)
        values, directions = {i: inputs[i] for i in free}, {i: rng.standard_normal(inputs[i].shape) for i in wrt}
        with jax.enable_x64(True):
            (below, _), (_, gradients), (above, _) = (
                evaluate({i: np.asarray(inputs[i] + t * directions[i]) for i in wrt}, values) for t in (-step, 0, step)
            )
        slope = sum(np.vdot(gradients[i], directions[i]) for i in wrt)
        rise = sum(np.vdot(weights(a), np.subtract(a, b)) for a, b in zip(above, below, strict=True))
        np.testing.assert_allclose(slope, rise / (2 * step), rtol=1e-5, atol=1e-7)
