"""`install()` lasts for the process, so these tests put the import system back."""

import subprocess
import sys
from pathlib import Path

import pytest

import c2jax


@pytest.fixture
def script(cli, monkeypatch):
    theirs = [name for name in sys.modules if name.partition(".")[0] == "caffe2"]
    for name in theirs:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [f for f in sys.meta_path if not isinstance(f, c2jax.compat.Finder)])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", [])

    def run(source, *arguments):
        Path("script.py").write_text(source)
        return cli("exec script.py", *arguments)

    yield run
    for name in [name for name in sys.modules if name.partition(".")[0] == "caffe2"]:
        del sys.modules[name]


def test_a_script_gets_c2jax_its_arguments_and_its_neighbours(script):
    Path("neighbour_of_script.py").write_text("WORD = 'hello'")
    source = """
import sys, neighbour_of_script, caffe2.python.workspace, caffe2.proto.metanet_pb2
from caffe2.proto import caffe2_pb2
from c2jax.compat.python import workspace
print(__name__, sys.argv, neighbour_of_script.WORD, workspace is caffe2.python.workspace, caffe2_pb2.CUDA)
"""
    result = script(source, "--help", "--", "-x")
    assert result[:2] == (0, "__main__ ['script.py', '--help', '--', '-x'] hello True 1\n")


def test_a_script_keeps_its_exit_status(script):
    assert script("raise SystemExit(7)").status == 7


@pytest.mark.parametrize(("source", "name"), [("open('absent')", "FileNotFoundError"), ("def", "SyntaxError")])
def test_a_script_keeps_its_traceback(script, source, name):
    result = script(source)
    assert result.status == 1
    assert 'script.py", line 1' in result.err and name in result.err and "runpy" not in result.err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from caffe2.python import memonger", "c2jax has no caffe2.python.memonger. Leave it out"),
        ("import caffe2.python.mint.app", "c2jax has no caffe2.python.mint. Use matplotlib"),
        ("from caffe2.python.models import squeezenet", "models.squeezenet. Pass a model's folder to c2jax.load_model"),
        ("from caffe2.python.models import shufflenet", "models.shufflenet. Use caffe2.python.model_helper"),
        ("from caffe2.python import worksapce", "did you mean 'workspace'"),
        ("from caffe2.contrib import nccl", "c2jax has no caffe2.contrib. Use caffe2.python or caffe2.proto"),
    ],
)
def test_a_missing_module_names_what_to_use(script, source, message):
    assert message in script(source).err


def test_the_imports_that_tutorial_scripts_begin_with(script):
    imports = "from caffe2.python import brew, cnn, core, model_helper, models, net_drawer, optimizer, visualize"
    assert script(f"{imports}; print(core.C.create_db.__name__, core.get_net_name('n'))").out == "create_db n\n"


def test_install_refuses_to_replace_another_caffe2(script):
    sys.modules["caffe2"] = sys
    with pytest.raises(c2jax.Error, match="already imported"):
        c2jax.compat.install()


def test_importing_c2jax_leaves_compat_and_torch_for_later():
    source = "import sys, c2jax; assert not {'c2jax.compat', 'torch'} & set(sys.modules); c2jax.compat.install()"
    subprocess.run([sys.executable, "-c", source], check=True)
