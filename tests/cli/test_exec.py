"""`install()` lasts for the process, so these tests put the import system back."""

import importlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

import c2jax


@pytest.fixture
def script(cli, monkeypatch):
    theirs = [name for name in sys.modules if name.partition(".")[0] == "caffe2"]
    for name in theirs:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [f for f in sys.meta_path if not isinstance(f, c2jax.compat.Finder)])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))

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


def test_a_script_sees_what_python_would_show_it(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/script.py").write_text("""
import atexit, os, pickle, sys
class Result: pass
print(sys.argv, __package__, __spec__, __builtins__, type(__loader__), sys.path[0], os.getcwd() in sys.path)
os.chdir("tools")
print(os.path.realpath(__file__))
atexit.register(lambda: print(pickle.dumps(Result())))
""")
    commands = ([sys.executable, *words, "./tools/script.py", "a"] for words in ([], ["-m", "c2jax", "exec"]))
    plain, ours = (subprocess.check_output(command, cwd=tmp_path, text=True) for command in commands)
    assert ours == plain and "Result" in ours


@pytest.mark.parametrize("name", ["absent.py", "."])
def test_a_script_must_be_a_file(cli, name):
    result = cli("exec", name)
    assert result.status == 2 and f"no file {name!r}" in result.err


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
        ("import caffe2.python.mint.app", "c2jax has no caffe2.python.mint. Use matplotlib"),
        ("from caffe2.python.models import squeezenet", "models.squeezenet. Pass a model's folder to c2jax.load_model"),
        ("from caffe2.python.models import seq2seq", "models.seq2seq. It is an example program"),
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


def test_detectron_finds_its_library_and_loads_it_in_silence(script):
    source = """
import os, sys, warnings
from caffe2.python import dyndep
warnings.simplefilter("error")
found = next(filter(os.path.exists, (f"{folder}/lib/libcaffe2_detectron_ops_gpu.so" for folder in sys.path)))
dyndep.InitOpsLibrary(found)
print(found in dyndep.GetImportedOpsLibraries(), sys.path[0] == os.getcwd())
"""
    assert script(source).out == "True True\n"


def test_a_module_runs_as_a_command_under_caffe2s_name(script):
    source = "import runpy; runpy.run_module('caffe2.python.caffe_translator', run_name='__main__')"
    assert script(source, "--help").out.startswith("usage:")


def test_a_users_proto_imports_caffe2s():
    pool = c2jax.proto.NetDef.DESCRIPTOR.file.pool
    file = FileDescriptorProto(name="job.proto", package="own", dependency=["caffe2/proto/caffe2.proto"])
    file.message_type.add(name="Job").field.add(name="net", number=1, type_name=".caffe2.NetDef")
    job = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name["Job"]
    assert isinstance(GetMessageClass(job)().net, c2jax.proto.NetDef)


@pytest.mark.slow
def test_the_processes_that_a_script_starts_get_c2jax(tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing, subprocess, sys
from caffe2.python import core

def name():
    return core.__name__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(name), flush=True)
    subprocess.run([sys.executable, "-c", "import caffe2.python.core as core; print(core.__name__)"], check=True)
""")
    printed = subprocess.check_output([sys.executable, "-m", "c2jax", "exec", tmp_path / "script.py"], timeout=100)
    assert printed.split() == [b"c2jax.compat.python.core"] * 2


def test_enable_serves_a_plain_python_until_it_is_undone(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert cli("enable").status == 0
    source = f"import site; site.addsitedir({str(tmp_path)!r}); from caffe2.proto.caffe2_pb2 import NetDef"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert cli("enable --undo").status == 0 and not list(tmp_path.glob("*.pth"))
    (tmp_path / "caffe2").mkdir()
    (tmp_path / "caffe2/__init__.py").touch()
    importlib.invalidate_caches()
    assert "would be found first" in cli("enable").err and not list(tmp_path.glob("*.pth"))
