import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct
from jax.sharding import Mesh

import c2jax
from c2jax import Model, Workspace
from c2jax.backends import xla
from c2jax.build import ModelHelper, brew
from c2jax.kernels.target import Target, targeting
from c2jax.runtime import compiled
from c2jax.runtime.explain import explain_net
from c2jax.workspace import unwrap
from tests.backends.cpu.kernels.compare import needs_kernels
from tests.nets import compilations, net, normal, op

pytestmark = pytest.mark.usefixtures("compiled")

CONVOLUTIONS = net(
    op("Conv", "x one", "a", kernel=1),
    op("Conv", "a each", "b", kernel=3, group=4),
    op("Conv", "b full", "c", kernel=3),
    op("MaxPool", "c", "y", kernel=2),
)
FILTERS = {"one": normal(4, 3, 1, 1), "each": normal(4, 1, 3, 3), "full": normal(2, 4, 3, 3)}


def floats(*shape):
    return ShapeDtypeStruct(shape, np.float32)


def steps(plan):
    return [step for stage in plan.stages for step in stage.steps]


def cuts(plan):
    return [(stage.kind, stage.why) for stage in plan.stages]


@pytest.mark.usefixtures("plain_functions")
@pytest.mark.cpu
def test_each_node_has_its_kernel_its_types_and_its_operator():
    library = "oneDNN" if xla.has_onednn() else "XLA"
    found = steps(Model(CONVOLUTIONS, FILTERS).plan(floats(1, 3, 8, 8)))
    kernels = ["XLA", f"pointwise, {library}", "depthwise, XLA", f"direct, {library}", "strided_slices, XLA", "XLA"]
    assert [step.kernel for step in found] == kernels
    assert [step.index for step in found] == [0, 0, 1, 2, 3, 3]
    assert (str(found[0].inputs[0]), str(found[-1].outputs[0])) == ("x float32[1,3,8,8]", "y float32[1,2,3,3]")


@needs_kernels
@pytest.mark.cpu
def test_fused_nodes_keep_a_step_each():
    found = steps(Model(CONVOLUTIONS, FILTERS).plan(floats(1, 3, 8, 8)))
    assert [step.kernel for step in found] == ["transpose, C++", *["fused, C++"] * 4, "transpose, C++"]
    assert [step.index for step in found] == [0, 0, 1, 2, 3, 3]


def test_the_kernels_are_those_of_the_target():
    with targeting(Target(platform="gpu")):
        plan = explain_net(CONVOLUTIONS, unwrap(Workspace(FILTERS | {"x": normal(1, 3, 8, 8)})), None, False)
    assert [step.kernel for step in steps(plan)] == ["direct, XLA"] * 3 + ["reduce_window, XLA"]


def test_a_training_net_is_planned_as_it_is_then_compiled(monkeypatch):
    model = ModelHelper("train")
    hidden = brew.relu(model, brew.conv(model, "x", "conv", 1, 2, 3), "conv")
    model.AddGradientOperators([model.net.SumElements(brew.fc(model, hidden, "fc", 8, 3), "loss")])
    model.net.Sub(["fc_w", "fc_w_grad"], "fc_w")
    ws = c2jax.run(model.param_init_net, {"x": normal(2, 1, 4, 4)})
    (stage,) = c2jax.plan(model.net, ws, keep=["conv_w_grad"], donate=True).stages
    assert stage.details == ("donates fc_w",)
    assert "Gradient[FC]" in [step.operator for step in stage.steps]
    graphs, specialize = [], compiled.specialize
    monkeypatch.setattr(compiled, "specialize", lambda *given: graphs.append(specialize(*given)) or graphs[-1])
    c2jax.run(model.net, ws, keep=["conv_w_grad"], donate=True)
    (graph,) = graphs
    assert [[x.name for x in step.outputs] for step in stage.steps] == [[*map(str, n.outputs)] for n in graph.nodes]


def test_planning_compiles_nothing_and_calls_no_host_operator(tmp_path):
    saving = net(
        op("Exp", "x", "y"),
        op("Save", "y", db=str(tmp_path / "db"), db_type="minidb", absolute_path=1),
        op("Cast", "y", "ids", to=2),
        op("Unique", "ids", "rows"),
    )
    ws = Workspace({"x": normal(5)})
    with compilations() as seen:
        plan = c2jax.plan(saving, ws)
    assert (seen, list(tmp_path.iterdir())) == ([], [])
    assert [stage.kind for stage in plan.stages] == ["compiled", "workspace", "compiled", "host"]
    assert [step.index for step in steps(plan)] == [0, 1, 2, 3]
    assert [step.outputs[0].type for step in steps(plan)[2:]] == ["int32[5]", "?"]


def test_planning_draws_no_random_numbers():
    planned, fresh = (Model(net(op("Dropout", "x", "y mask", is_test=0), outputs="y"), {}) for _ in range(2))
    assert steps(planned.plan(floats(64)))[0].outputs[0].type == "float32[64]"
    np.testing.assert_array_equal(planned(normal(64)), fresh(normal(64)))


@pytest.mark.usefixtures("plain_functions")
def test_padding_is_that_of_the_next_call_and_uses_up_no_bucket():
    model = Model(net(op("SparseLengthsSum", "table ids lengths", "y")), {"table": normal(9, 2)})

    def stage(count):
        return model.plan(ShapeDtypeStruct((count,), np.int32), np.int32([count])).stages[0]

    assert stage(5).details == stage(7).details == ("pads ids once the number of rows varies",)
    model(np.int32([0, 1, 2]), np.int32([3]))
    assert stage(300).details == ("pads ids to 512 rows",)
    assert stage(5).details == ("pads ids to 256 rows",)
    (step,) = stage(5).steps
    assert (step.operator, step.inputs[1].type) == ("Masked[SparseLengthsSum]", "int32[256]")
    assert step.kernel in ("bag, C++", "segment_sum, XLA")


def test_cuts_that_only_the_inputs_show():
    strings = c2jax.plan(net(op("Copy", "x", "y")), {"x": ["a", "b"]})
    assert cuts(strings) == [("host", "it reads strings")]
    shaped = net(op("ReduceFrontMax", "sizes", "shape"), op("Reshape", "x shape", "y old"))
    plan = c2jax.plan(shaped, {"sizes": np.full((9, 2), 2), "x": floats(4)})
    assert cuts(plan) == [("compiled", ""), ("compiled", "its shape is computed from data")]


@pytest.mark.parametrize(("otherwise", "kind"), [("Negative", "compiled"), ("SumElements", "host")])
def test_an_if_goes_to_the_host_if_its_branches_differ_in_shape(otherwise, kind):
    branching = op("If", "flag x", "y")
    branching.arg.add(name="then_net", n=net(op("Exp", "x", "y")))
    branching.arg.add(name="else_net", n=net(op(otherwise, "x", "y")))
    plan = c2jax.plan(net(branching), {"flag": np.bool_(True), "x": normal(3)})
    assert [stage.kind for stage in plan.stages] == [kind]
    assert not plan.notes
    assert "           0  y float32[3] = Exp(x float32[3])  [XLA]" in str(plan).splitlines()


def test_notes_are_counted():
    layers = net(*[op("Conv", "x w", "y", kernel=1), op("AffineChannel", "y s s", "x")] * 3, outputs="x")
    plan = Model(layers, {"w": normal(2, 2, 1, 1)}).plan({"x": floats(1, 2, 4, 4), "s": floats(2)})
    assert str(plan).endswith("AffineChannel is not folded into a convolution: the weights are not constants (3 times)")
    untuned = Model(CONVOLUTIONS, FILTERS, tune=False).plan(floats(1, 3, 8, 8))
    assert untuned.notes == {"tune=False turns the optimisations off": 1}


def test_a_node_that_would_fail_says_why():
    plan = c2jax.plan(net(op("FC", "x w b", "y")), {"x": floats(1, 3), "w": floats(2, 2), "b": floats(2)})
    assert "its weights take 2 features" in next(iter(plan.notes))
    assert (steps(plan)[0].outputs[0].type, steps(plan)[0].kernel) == ("?", "?")


@pytest.mark.cpu
def test_replicas_and_meshes():
    replicas = net(op("Exp", "gpu_0/x", "gpu_0/y"), op("Exp", "gpu_1/x", "gpu_1/y"))
    alike = {"gpu_0/x": floats(2), "gpu_1/x": floats(2)}
    assert "2 replicas merge" in c2jax.plan(replicas, alike).stages[0].details[0]
    assert "differs among them" in next(iter(c2jax.plan(replicas, alike | {"gpu_1/x": floats(3)}).notes))
    plan = c2jax.plan(replicas, alike, mesh=Mesh(jax.devices()[:2], "rows"), split=["gpu_0/x"])
    assert (plan.target, plan.stages[0].details) == ("a mesh of 2 cpu, float32", ())
