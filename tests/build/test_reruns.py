"""Cells that run twice, in a real IPython shell."""

import pickle

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

CELLS = {
    "imports": "import c2jax; from c2jax.build import Net, brew, optimizer, model_helper",
    "model": "model = model_helper.ModelHelper('cells')",
    "layers": "brew.spatial_bn(model, brew.fc(model, 'x', 'h', 2, 3), 'y', 3, is_test=0)",
    "loss": "model.net.AveragedLoss(model.net.Relu('y'), 'loss')",
    "gradients": "model.AddGradientOperators(['loss'])",
    "sgd": "optimizer.add_weight_decay(model, 1e-4); optimizer.build_sgd(model, 0.1, momentum=0.9)",
}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    for name, text in CELLS.items():
        run(shell, text, name)
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def run(shell, text, cell_id=None):
    shell.run_cell(text, cell_id=cell_id).raise_error()


def built(shell):
    model = shell.user_ns["model"]
    return str(model.Proto()), str(model.InitProto()), list(model.GetAllParams()), dict(model.param_to_grad)


@pytest.mark.filterwarnings("error::UserWarning")
def test_running_any_cell_again_changes_nothing(shell, capsys):
    first = built(shell)
    for name in ("sgd", "layers", "gradients", "loss", "layers", "sgd", "sgd"):
        run(shell, CELLS[name], name)
        assert built(shell) == first
    assert "Error" not in capsys.readouterr().out


def test_an_edited_cell_replaces_what_it_built(shell):
    first = built(shell)
    run(shell, "optimizer.build_adam(model, 0.5)", "sgd")
    assert "Adam" in built(shell)[0] and "momentum" not in built(shell)[1]
    run(shell, CELLS["sgd"], "sgd")
    assert built(shell) == first


def test_later_cells_go_with_an_edited_one_until_they_run_again(shell):
    first = built(shell)
    with pytest.warns(UserWarning, match="Run those cells again"):
        run(shell, "brew.fc(model, 'x', 'h', 2, 1)", "layers")
    assert [op.type for op in shell.user_ns["model"].Proto().op] == ["FC"]
    assert built(shell)[2:] == (["h_w", "h_b"], {})
    for name in ("layers", "loss", "gradients", "sgd"):
        run(shell, CELLS[name], name)
    assert built(shell) == first


def test_what_a_cell_assigns_before_it_builds_is_kept(shell):
    for flag in (True, False):
        run(shell, f"model.init_params = {flag}; brew.fc(model, 'y', 'z', 3, 1)", "head")
        assert ("z_w" in built(shell)[1]) == flag


def test_a_cell_that_no_longer_builds_takes_nothing_back(shell):
    first = built(shell)
    run(shell, "count = len(model.Proto().op); Net('other').Relu('x', 'y')", "sgd")
    assert built(shell) == first


def test_repeats_within_a_cell_or_in_other_cells_count_and_a_failed_run_does_not(shell):
    twice = "for _ in range(2): net.Add(['x', 'one'], 'x')"
    run(shell, "net = Net('adder')")
    assert not shell.run_cell(twice + "\n1 / 0", cell_id="a").success
    for text, cell_id in [
        (twice, "a"),
        (twice, "b"),
        (twice, None),
        (twice, None),
        *[("%%capture\n" + twice + " ", "c")] * 2,
    ]:
        run(shell, text, cell_id)
    assert len(shell.user_ns["net"].Proto().op) == 8


def test_definitions_are_replaced(shell, monkeypatch):
    from c2jax.compat.python import brew, workspace

    monkeypatch.setattr(brew, "_helpers", dict(brew._helpers))
    shell.push({"workspace": workspace, "scripts_brew": brew})
    run(shell, "net = Net('constant')")
    with workspace.WorkspaceGuard("cells"):
        for value in (1.0, 2.0):
            helper = f"def fill(model): return model.ConstantFill([], 'y', shape=[], value={value})"
            steps = "scripts_brew.Register(fill); scripts_brew.fill(model)"
            run(shell, f"{helper}\n{steps}", "helper")
            run(
                shell,
                f"net.ConstantFill([], 'y', value={value}); workspace.CreateNet(net); workspace.RunNet(net)",
                "run",
            )
            assert workspace.FetchBlob("y") == shell.user_ns["model"].Proto().op[-1].arg[-1].f == value


@pytest.mark.filterwarnings("error::UserWarning")
def test_layers_and_losses_are_not_added_twice(shell):
    run(shell, "import numpy as np; from flax import nnx; from c2jax import layers; from c2jax.build import schema")
    run(shell, "stack = layers.LayerModelHelper('stack', schema.Struct(('x', schema.Scalar((np.float32, (2,))))))")
    texts = {
        "fc": "y = stack.FC(stack.input_feature_schema.x, 3)",
        "outputs": "stack.add_loss(y); stack.add_output_schema('y', y)",
    }
    for name in ("fc", "fc", "outputs", "outputs", "fc"):
        run(shell, texts[name], name)
    run(shell, "value = nnx.jit(lambda stack: stack.objective({'x': np.zeros((1, 2), np.float32)}))(stack)")
    stack = shell.user_ns["stack"]
    assert len(pickle.loads(pickle.dumps(stack)).layers) == 1
    assert len(stack.layers) == len(stack.named_layers) == len(stack.loss.field_blobs()) == 1
    assert float(shell.user_ns["value"]) == pytest.approx(float(stack.variables["fc/b"][...].sum()), abs=1e-6)


EDITS = [
    "net.NextName(); net.Relu('x')",
    "net.Relu('x', net.NextBlob('z'))",
    "net.AddArgument('a', 1)",
    "net.add_attribute('a', 1)",
    "net.AppendNet(model.net)",
    "net.extend_ops(model.Proto().op)",
    "net.insert_op_at_idx(model.Proto().op[0], 0)",
    "net.reroute_tensor('x', model.Proto().op[0])",
    "net.AddExternalInput('z')",
    "net.AddExternalOutput('x')",
    "net.set_input_record(schema.Struct(('a', float)))",
    "net.set_output_record(schema.Struct(('z', net.GetBlobRef('z'))))",
    "net.AppendOutputRecordField('a', schema.Scalar(blob=x))",
    "model.AddParameter(x)",
    "stack.maybe_add_global_constant('TWO', 2.0)",
    "stack.add_metric_field('x', stack.input_feature_schema)",
    "stack.loss = stack.input_feature_schema; stack.add_loss(stack.loss)",
]


def test_every_kind_of_edit_is_made_once(shell):
    def state():
        net, stack = shell.user_ns["net"], shell.user_ns["stack"]
        records = net.output_record(), stack.metrics_schema, stack.has_loss() and stack.loss
        return str((net.Proto(), net.get_attributes("a"), built(shell), stack.InitProto(), records))

    run(shell, "from c2jax import layers; from c2jax.build import schema")
    run(shell, "net = Net('edited'); x = net.AddExternalInput('x'); net.add_attribute('a', 0)")
    run(shell, "stack = layers.LayerModelHelper('stack', schema.Struct(('x', float)))")
    for text in EDITS:
        before = state()
        run(shell, text)
        once = state()
        run(shell, text)
        assert before != once == state(), text


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_cell_that_only_generates_nets_is_not_taken_back(shell):
    run(shell, "from c2jax import layers; from c2jax.build import schema")
    run(shell, "stack = layers.LayerModelHelper('stack', schema.Struct(('x', schema.Scalar(('f', (2,))))))")
    run(shell, "stack.output_schema = stack.FC(stack.input_feature_schema.x, 3)", "fc")
    run(shell, "stack.set_initialize_params(False); _, net = layers.generate_training_nets_forward_only(stack)")
    run(shell, "stack.output_schema = stack.Relu(stack.input_feature_schema.x)", "fc")
    assert [op.type for op in shell.user_ns["net"].Proto().op] == ["FC"]
