"""A model file is data: it runs no code, touches no file, and asks for no more than the limits."""

import os
import pickle
import queue
import signal
import struct
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.build.core.python_ops import CreatePythonOperator
from c2jax.cli import interrupts
from c2jax.io.predictors import CONSTANTS
from c2jax.ir.table import OPERATORS
from c2jax.proto import NetDef
from c2jax.proto.metanet_pb2 import MetaNetDef
from tests.nets import fills, net, op

X = np.float32([1, -2])
RELU = op("Relu", "x", "y")
SAVE = op("Save", "y", db="saved", db_type="minidb")
SUBNETS = {"If": "then_net", "While": "loop_net"}
UNSAFE = [
    "Python",
    "PythonGradient",
    "ScriptModuleLoad",
    "Save",
    "Load",
    "Checkpoint",
    "CreateDB",
    "Print",
    "Summarize",
]


def holding(op_type, inputs="", outputs="", **subnets):
    made = op(op_type, inputs, outputs)
    for name, ops in subnets.items():
        made.arg.add(name=name, n=net(*ops))
    return made


def nested_ifs(depth):
    whole = inner = NetDef()
    for _ in range(depth):
        inner = inner.op.add(type="If", input=["c"]).arg.add(name="then_net").n
    inner.op.append(RELU)
    return whole


@pytest.mark.parametrize("op_type", UNSAFE)
def test_an_unsafe_operator_is_refused_by_name_at_any_depth(op_type):
    unsafe = op(op_type, "x", to_file=1)
    nested = holding("If", "x", then_net=[holding("While", "x", loop_net=[unsafe])])
    as_text = op("RecurrentNetwork", "x", step_net=str(net(nested)))
    for each in (unsafe, nested, as_text):
        for make in (lambda net: c2jax.Model(net, {}, allow=["Other"]), c2jax.load_model):
            with pytest.raises(c2jax.OperatorError, match=f"has {op_type} in net 'test'.*--allow {op_type} "):
                make(net(RELU, each))


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "inspect --plan --shape 2",
        "check",
        "bench",
        "compare --with x.npy",
        "export",
        "export --to npz",
        "export --to pb",
    ],
)
def test_every_command_refuses_it(cli, save, line):
    save(net(RELU, SAVE))
    np.save("x.npy", X)
    result = cli(line, "model")
    assert result.status == 1 and "--allow Save" in result.err and sorted(os.listdir()) == ["model", "x.npy"]


@pytest.mark.parametrize("files", ["init.pb", "predict.pb", "init.pb predict.pb"])
def test_inspect_names_it_and_runs_none_even_on_small_constants(cli, files):
    calls = []
    unsafe = [SAVE, op("Print", "y", to_file=1), op("Summarize", "y", "s", to_file=1)]
    unsafe.append(CreatePythonOperator(lambda inputs, outputs: calls.append(1), ["y"], ["p"]))
    unsafe.append(op("CreateDB", "", "reader", db="missing", db_type="minidb"))
    ops = [op("ConstantFill", "", "y", shape=[2]), op("GivenTensorBoolFill", "", "c", shape=[1], values=[1]), *unsafe]
    ops += [holding(kind, "c", "y", **{name: [each]}) for each in unsafe for kind, name in SUBNETS.items()]
    Path("init.pb").write_bytes(net(*ops, op("Copy", "y", "w")).SerializeToString())
    Path("predict.pb").write_bytes(net(*ops, op("Add", "x w", "z")).SerializeToString())
    status, out, err = cli(f"inspect {files}")
    assert (status, err) == (0, "") and "--allow Save" in out and "missing" not in out
    assert not calls and sorted(os.listdir()) == ["init.pb", "predict.pb"]


def test_inference_skips_every_unsafe_operator():
    """It calls those that are literal, and those that are not for the host."""
    unsafe = [each.declared for each in OPERATORS.values() if each.declared.unsafe or each.may_take_workspace]
    assert unsafe and all(traits.host and not traits.literal for traits in unsafe)


def test_it_is_refused_wherever_a_file_can_put_it(cli):
    listed, carried = op("If", "x", "y"), holding("Gradient", "x y g", "d", forward=[SAVE])
    listed.arg.add(name="then_net", nets=[net(SAVE)])
    Path("predict.pb").write_bytes(net(op("Add", "x y", "z")).SerializeToString())
    for each in (listed, carried, holding("ATen", "x", "y", anything=[SAVE])):
        Path("net.pb").write_bytes(net(each).SerializeToString())
        assert "--allow Save" in cli("inspect net.pb").out
    init = net(op("ConstantFill", "", "y", shape=[2]), SAVE)
    Path("init.pb").write_bytes(init.SerializeToString())
    meta = MetaNetDef()
    meta.nets.add(key=CONSTANTS.PREDICT_NET_TYPE, value=net(RELU))
    meta.nets.add(key=CONSTANTS.GLOBAL_INIT_NET_TYPE, value=init)
    c2jax.save_blobs({CONSTANTS.META_NET_DEF: meta.SerializeToString()}, "predictor.db")
    for line in ("run init.pb predict.pb", "run predictor.db", "export init.pb --to npz"):
        assert "--allow Save" in cli(line).err
    assert not Path("saved").exists()


@pytest.mark.parametrize(("to", "link"), [("npz", "model.npz"), ("pb", "model_pb"), ("pb", "model_pb/init_net.pb")])
def test_an_export_follows_no_link_that_nobody_named(cli, save, to, link):
    save(net(op("Add", "x w", "y")), w=X)
    Path("mine").write_text("mine")
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(Path("mine").absolute())
    assert f"{Path(link)} is a symbolic link" in cli("export model --to", to).err
    assert Path("mine").read_text() == "mine"


def test_print_gives_the_terminal_no_orders(capsys):
    c2jax.run(net(op("Print", "x\x1b[2J")), {"x\x1b[2J": ["a\x07"]})
    assert capsys.readouterr().err == "Tensor x\\x1b[2J of type string[1]: a\\x07\n"


def test_an_allowed_operator_runs(cli, save):
    save(net(RELU, SAVE, outputs="y"))
    np.save("x.npy", X)
    for line in ("inspect", "export --to pb -i x.npy"):
        assert not cli(line, "model", "--allow", "Save").status and not Path("saved").exists()
    assert not cli("run model -i x.npy --allow Save").status
    assert c2jax.load_blobs("saved")["y"].tolist() == [1, 0]
    init = net(op("Load", "", "y", db="saved", db_type="minidb"))
    model = c2jax.load_model(
        init, net(op("Add", "x y", "z"), op("Save", "z", db="z", db_type="minidb"), outputs="z"), allow=["Load", "Save"]
    )
    assert pickle.loads(pickle.dumps(model.to("cpu")))(X).tolist() == c2jax.load_blobs("z")["z"].tolist() == [2, -2]


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_a_file_may_not_ask_for_too_much(cli, command):
    Path("fill.pb").write_bytes(net(op("ConstantFill", "", "w", shape=[10**12]), RELU).SerializeToString())
    Path("record.db").write_bytes(struct.pack("<ii", 1, 2**31 - 1) + b"w")
    Path("ifs.pb").write_bytes(nested_ifs(1000).SerializeToString())
    Path("ifs.pbtxt").write_text('op { type: "If" arg { name: "then_net" n { ' * 1000 + "}}}" * 1000)
    named = {"fill.pb": "C2JAX_MAX_BYTES", "record.db": "claims 2,147,483,648 bytes"}
    for file in os.listdir():
        result = cli(command, file)
        assert result.status == 1 and named.get(file, "C2JAX_MAX_DEPTH") in result.err


def test_a_loop_test_is_read_once_however_many_arguments_stand_beside_it():
    whole = inner = NetDef()
    for _ in range(24):
        loop = inner.op.add(type="While", input=["c"], arg=[{"name": name} for name in "abc"])
        inner = loop.arg.add(name="cond_net").n
    assert c2jax.Model(whole, {}).inputs == ["c"]


def test_a_net_with_an_accent_is_exported_as_text(cli, save):
    save(net(op("Add", "x é", "y")), é=X)
    assert cli("export model --to pbtxt").status == 0
    assert c2jax.load_model("model_pbtxt").params["é"].tolist() == X.tolist()


def test_limits_can_be_set(monkeypatch):
    with pytest.raises(c2jax.OperatorError, match="limit of 24 levels"):
        c2jax.load_model(nested_ifs(1000))
    monkeypatch.setenv("C2JAX_MAX_DEPTH", "25")
    assert "c" in c2jax.Model(nested_ifs(25), {}).inputs
    monkeypatch.setenv("C2JAX_MAX_OPERATORS", "3")
    with pytest.raises(c2jax.OperatorError, match=r"4 operators.*C2JAX_MAX_OPERATORS"):
        c2jax.Model(nested_ifs(3), {})
    monkeypatch.setenv("C2JAX_MAX_BYTES", "15")
    with pytest.raises(c2jax.OperatorError, match="16 bytes"):
        c2jax.load_model(fills(v=X, w=X), net(op("Add", "x w", "y")))
    monkeypatch.setenv("C2JAX_MAX_BYTES", "much")
    with pytest.raises(c2jax.Error, match="C2JAX_MAX_BYTES is 'much'"):
        c2jax.Model(net(RELU), {})


@pytest.mark.parametrize(
    ("grows", "x"),
    [
        (op("RangeFill", "x", "y", input_as_shape=1), [10**12]),
        (op("Range", "x", "y"), [10**12]),
        (op("Tile", "x", "y", tiles=10**12, axis=0), X),
    ],
)
def test_sizes_that_show_only_in_a_run_are_limited(grows, x):
    with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_BYTES"):
        c2jax.Model(net(grows), {})(np.asarray(x))


def test_a_loop_that_never_ends_is_stopped():
    forever = holding("While", "c", "x", loop_net=[op("Negative", "x", "x")])
    with pytest.raises(c2jax.OperatorError, match=r"limit of 1,000,000 trips.*C2JAX_MAX_TRIPS"):
        c2jax.Model(net(forever), {})({"c": np.array(True), "x": X})


@pytest.mark.parametrize("on_host", [[], [op("Print", "x")]])
def test_a_limit_that_is_set_binds_any_run(monkeypatch, on_host):
    monkeypatch.setenv("C2JAX_MAX_TRIPS", "3")
    loop = holding("While", "c", "x", loop_net=[op("Add", "x one", "x"), *on_host], cond_net=[op("LT", "x end", "c")])
    blobs = {"x": [0], "one": [1], "c": [True]}
    assert c2jax.run(net(loop), blobs | {"end": [3]})["x"].tolist() == [3]
    with pytest.raises(c2jax.OperatorError, match="limit of 3 trips"):
        c2jax.run(net(loop), blobs | {"end": [4]})


def test_a_limit_that_is_lowered_binds_a_model_that_has_answered(monkeypatch):
    loop = holding("While", "c", "x", loop_net=[op("Add", "x one", "x")], cond_net=[op("LT", "x end", "c")])
    counter = c2jax.Model(net(loop, outputs="x"), {"one": np.float32([1]), "end": np.float32([4]), "c": [True]})
    tiler = c2jax.Model(net(op("Tile", "x", "y", tiles=100, axis=0)), {})
    for model, variable, size in (counter, "C2JAX_MAX_TRIPS", 1), (tiler, "C2JAX_MAX_BYTES", 100):
        assert model(np.float32([0])).size == size
        monkeypatch.setenv(variable, "3")
        with pytest.raises(c2jax.OperatorError, match=variable):
            model(np.float32([0]))


@pytest.mark.cpu  # a million trips take minutes on a shared GPU
def test_an_onnx_loop_that_never_ends_is_stopped():
    forever = op("ONNXWhile", "n c x", "y", has_cond=1)
    forever.arg.add(name="body", n=net(op("Negative", "a", "b"), inputs="i go a", outputs="go b"))
    with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_TRIPS"):
        c2jax.Model(net(forever), {})({"n": np.array(0), "c": np.array(True), "x": X})


def test_ctrl_c_ends_a_command_that_does_not_stop_by_itself(monkeypatch):
    statuses = queue.Queue()
    monkeypatch.setattr(interrupts, "GRACE", 0)
    monkeypatch.setattr(os, "_exit", statuses.put)
    monkeypatch.setattr(signal, "SIGINT", signal.SIGUSR1)  # which pytest leaves alone
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    with interrupts.interruptible():
        signal.raise_signal(signal.SIGUSR1)
        assert statuses.get(timeout=10) == 128 + signal.SIGUSR1
    signal.signal(signal.SIGUSR1, before)
