import jax
import numpy as np
import pytest

from c2jax.ir.interpret import interpret
from c2jax.ir.shapes import abstract
from c2jax.passes.replicas import AXIS, Scopes, family_var, merge_replicas, others, why_not_merged
from tests.nets import normal, op
from tests.passes.graphs import graph_of, kinds, values, variables

BLOBS = {"gpu_0/x": normal(3), "gpu_1/x": normal(3, seed=1), "w": normal(3, seed=2)}


def both(op_type, inputs, outputs, **arguments):
    """An operator in each replica. `@` stands for its scope."""
    return [op(op_type, *(s.replace("@", f"gpu_{i}/") for s in (inputs, outputs)), **arguments) for i in (0, 1)]


PRODUCT = both("Mul", "@x w", "@y")


@pytest.mark.parametrize(
    ("more", "program"),
    [
        ([op("Sum", "gpu_1/y gpu_0/y", "total"), *both("Add", "@x total", "@z")], "Mul AllReduce Add"),
        ([op("Sub", "gpu_1/y gpu_0/y", "gap")], "Mul AllGather Sub"),
        ([op("Scale", f"gpu_{i}/y", f"gpu_{i}/z", scale=2.0 + i) for i in (0, 1)], "Mul Switch"),
        ([op("Sin", f"gpu_{1 - i}/y", f"gpu_{i}/z") for i in (0, 1)], "Mul AllGather Pick Sin"),
    ],
)
def test_replicas_become_the_program_of_one_device(more, program):
    graph, given = graph_of([*PRODUCT, *more]), variables(BLOBS)
    scopes = Scopes(graph.nodes)
    (fed,), made = scopes.families(graph.inputs), scopes.families(graph.outputs)
    assert why_not_merged(graph, scopes, [fed], abstract(given)) is None
    merged = merge_replicas(graph, scopes, [fed], made)
    assert kinds(merged) == program

    def on_one_device(own):
        env = interpret(merged.nodes, variables({"w": BLOBS["w"]}) | {family_var(fed, 0): own})
        return [env[var] for var in merged.outputs]

    stacks = jax.jit(jax.vmap(on_one_device, axis_name=AXIS))(np.stack([given[var] for var in fed]))
    want = dict(zip(graph.outputs, values(graph, given), strict=True))
    for stack, family in zip(stacks, [*made, *((var, var) for var in others(graph.outputs, made))], strict=True):
        np.testing.assert_allclose(stack, [want[var] for var in family], rtol=1e-5)


@pytest.mark.parametrize(
    ("ops", "blobs", "reason"),
    [
        ([op("Sin", "gpu_0/x", "gpu_0/y"), op("Cos", "gpu_1/x", "gpu_1/y")], {}, "nothing in common"),
        ([op("Sin", "gpu_0/x", "gpu_0/y"), op("Sin", "gpu_1/x", "gpu_1/y")], {"gpu_1/x": normal(4)}, "differs"),
        ([*PRODUCT, op("Sin", "gpu_0/y", "gpu_0/z"), op("Sin", "gpu_0/z", "gpu_1/z")], {}, "depend on one another"),
        (PRODUCT, dict.fromkeys(BLOBS, normal(0)), "an empty blob"),
    ],
)
def test_irregular_replicas_are_refused_with_a_reason(ops, blobs, reason):
    graph = graph_of(ops)
    scopes = Scopes(graph.nodes)
    assert reason in why_not_merged(graph, scopes, scopes.families(graph.inputs), abstract(variables(BLOBS | blobs)))


def test_beside_gpus_a_cpu_scope_holds_no_replica():
    scopes = Scopes(graph_of([op("Sin", "x", f"{scope}/y") for scope in ("cpu_0", "gpu_5", "gpu_2")]).nodes)
    assert list(map(scopes.place, ["gpu_2/y", "gpu_5/y", "cpu_0/y", "gpu_3/y", "y"])) == [0, 1, None, None, None]
