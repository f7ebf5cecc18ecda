"""`c2jax inspect` on scripts."""

import json
from pathlib import Path

import pytest

from tests.nets import net, op

IMPORTS = "from caffe2.python import brew, core, workspace\n"


def lacks(cli, text=None, line="a.py"):
    """The lines at which each lacking thing is used."""
    if text is not None:
        Path("a.py").write_bytes(text if isinstance(text, bytes) else text.encode())
    status, out, _ = cli(f"inspect --json {line}")
    found = json.loads(out)["lacking"]
    assert status == any(not lack["optional"] for lack in found)
    return {lack["name"].removeprefix("caffe2.python."): [at["line"] for at in lack["places"]] for lack in found}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import caffe2.python.nope as n; n.f()", "nope"),
        ("from caffe2.python import core, nope", "nope"),
        ("from caffe2.python.nope.inner import *", "nope"),
        ("import caffe2.nope", "caffe2.nope"),
        ("from caffe2.python.core import Net, Nope as N; N.x", "core.Nope"),
        ("import caffe2.python.core; caffe2.python.core.Nope()", "core.Nope"),
        ("import caffe2.python.core as c; print(f'{c.Nope}')", "core.Nope"),
        ("C = workspace.C; C.nope()", "workspace.C.nope"),
        ("core.DataType.NOPE", "core.DataType.NOPE"),
        ("def f(x=core.Nope): pass", "core.Nope"),
        ("class A(core.Nope): pass", "core.Nope"),
        ("brew.nope(model, 'x')", "brew.nope"),
        ("core.CreateOperator('Nope', [], [])", "Nope"),
        ("core.CreateOperator(inputs=[], operator_type=u'Nope')", "Nope"),
        ("from caffe2.python.core import CreateOperator as make; make('Nope')", "Nope"),
        ("n = core.Net('n'); n.Nope()", "Nope"),
        ("def f(m): m.param_init_net.Nope([], 'x')", "Nope"),
        ("def Nope(self): self.net.Nope([], 'x')", "Nope"),
        ("def f(train_model): train_model.Nope('x')", "Nope"),
        ("wrap(model.net.Nope, 'x')", "Nope"),
        ("y = net.Relu('x').Sigmoid(); y.Nope()", "Nope"),
        ("n: core.Net = core.Net('n'); n.Nope()", "Nope"),
        ("a, b = 1, core.Net('n'); a.Other(); b.Nope()", "Nope"),
        ("[core.x for core in range(3)]; core.Nope()", "core.Nope"),
        ("[core for core in core.Nope]", "core.Nope"),
        ("async def f(): await core.Nope()", "core.Nope"),
        ("m = cnn.CNNModelHelper(); m.Nope()", "Nope"),
        ("from caffe2.python.net_builder import ops; ops.Nope()", "Nope"),
    ],
)
def test_what_is_lacking_is_found(cli, text, name):
    assert lacks(cli, IMPORTS + text) == {name: [2]}


@pytest.mark.parametrize(
    "text",
    [
        "# core.Nope()\n'net.Nope()'",
        "def f(core): return core.nope",
        "{brew: brew.nope for brew in x}; sum(core.nope for core in x if core.other)",
        "core, brew = 1, 2; core.nope; a, b = 1, 2, 3; a, b, c = 1, 2",
        "for workspace in folders: workspace.nope()",
        "from .caffe2 import nope\nimport caffe2_utils",
        "import resnet_model\nresnet_model.Build()",
        "net.Proto().SerializeToString(); net.ParseFromString(b''); model.AddGradientOperators([])",
        "net.ConvGradient(); model.FC_Decomp(); model.BatchLRLoss(); cfg.net.NUM_LAYERS; comm.Barrier()",
        "def mine(model): pass\nbrew.Register(mine)\nbrew.mine(model)",
        "core.mine = 1\ncore.mine",
        "class A:\n  def Mine(self): pass\nmodel.Mine()",
        "import c2jax\n@c2jax.operator('Mine')\ndef f(x): pass\ncore.CreateOperator('Mine')",
        "core.CreateOperator(name + 'Nope'); core.CreateOperator()",
        "from caffe2.proto import caffe2_pb2\ncaffe2_pb2.CUDA, caffe2_pb2.TensorProto.FLOAT, workspace.has_gpu_support",
    ],
)
def test_no_false_alarm(cli, text):
    assert lacks(cli, IMPORTS + text) == {}


def test_a_function_sees_a_later_import_past_a_method_of_that_name(cli):
    text = "class A:\n  def core(self):\n    core.Nope()\nfrom caffe2.python import core"
    assert lacks(cli, text) == {"core.Nope": [3]}


def test_the_text_has_advice_and_places_and_the_script_does_not_run(cli):
    Path("a.py").write_text(IMPORTS + "open('ran', 'w')\nimport b\nnet.Reluu()\nnet.Onnxifi()\nnet.Reluu()")
    Path("b.py").write_text("open('ran', 'w')")
    status, out, _ = cli("inspect .")
    assert status == 1 and not Path("ran").exists()
    assert "(did you mean 'Relu'" in out and "  a.py:4\n  a.py:6\n" in out and "ONNXIFI library" in out
    assert out.endswith("2 files: 2 problems.\n")


def test_an_import_that_may_fail_is_listed_but_is_no_problem(cli):
    Path("a.py").write_text("try:\n  from caffe2.python import nope\nexcept ImportError:\n  nope = None\nnope.f()")
    status, out, _ = cli("inspect a.py")
    assert status == 0 and "The script allows for that.\n  a.py:2\n1 file" in out


@pytest.mark.parametrize(
    "text",
    [
        "if hasattr(workspace, 'Nope'): workspace.Nope()",
        "try: workspace.Nope()\nexcept AttributeError: pass",
        "if core.IsOperator('Nope'): net.Nope()",
    ],
)
def test_what_a_script_allows_for_is_no_problem(cli, text):
    assert list(lacks(cli, IMPORTS + text).values()) == [[2]]
    assert cli("inspect a.py").status == 0


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf# \xc3\xa9\r\n\r\nnet.Nope()\r\n",
        b"# coding: latin-1\n# \xe9\nnet.Nope()",
        b"x = '\\d'\r\x0c\rnet.Nope()",
    ],
)
def test_a_file_is_decoded_as_python_would(cli, data):
    assert lacks(cli, data) == {"Nope": [3]}


def test_python_2_is_named_and_read_all_the_same(cli):
    text = IMPORTS + "def f():\n  print 'x', core.Nope(), 0777\n  try:\n    net.Nope()\n  except E, e:\n    brew.nope()"
    assert lacks(cli, text) == {"a.py": [3], "core.Nope": [3], "Nope": [5], "brew.nope": [7]}


def test_a_notebooks_cells_share_their_names(cli):
    sources = [["%matplotlib inline\n", IMPORTS], "%%bash\nnet.Other(", "!ls (\n%time core.Nope()"]
    cells = [{"cell_type": "markdown", "source": "net.Text()"}, *({"cell_type": "code", "source": s} for s in sources)]
    Path("a.ipynb").write_text(json.dumps({"cells": cells}))
    assert cli("inspect a.ipynb").out.splitlines()[1:] == ["  a.ipynb:cell 4:2", "1 file: 1 problem."]


def test_a_folder_is_read_past_bad_files_and_without_environments(cli):
    files = {"sub/a.py": b"net.Nope()", "bad.py": b"\n\n\xff", "bad.ipynb": b"[]", "env/pyvenv.cfg": b""}
    files["deep.py"] = b"-" * 20000 + b"1"
    for name, data in (files | dict.fromkeys(["env/a.py", ".old/a.py"], b"net.Other()")).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(data)
    assert lacks(cli, line=".") == {"bad.ipynb": [1], "bad.py": [1], "deep.py": [1], "Nope": [1]}


def test_a_folder_with_a_model_is_that_model_unless_its_scripts_are_asked_for(cli, save):
    save(net(op("Relu", "x", "y")))
    Path("model/run.py").write_text("net.Nope()")
    assert "1 Relu" in (out := cli("inspect model").out) and "Add --scripts" in out
    assert lacks(cli, line="model --scripts") == {"Nope": [1]}
    Path("model/predict_net.pb").write_bytes(b"")
    assert "is empty" in (result := cli("inspect model")).err and "--scripts" in result.err


def test_wrong_usage(cli):
    Path("a.py").touch()
    Path("a.pb").touch()
    Path("empty").mkdir()
    assert [cli(f"inspect {line}").status for line in ("a.py", "a.py --plan", "a.py a.pb")] == [0, 2, 2]
    assert "b.py: No such file" in cli("inspect b.py").err
    assert "no .py or .ipynb file in 'empty'" in cli("inspect empty --scripts").err
