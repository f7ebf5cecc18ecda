"""Which kernels are used, and what `c2jax info` says of that."""

import hashlib
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.backends.cpu import builds, library
from c2jax.cli import main
from tests.backends.cpu.kernels.compare import needs_kernels
from tests.nets import net, normal, op


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    """Libraries stay loaded, though, with the threads that they have."""
    for name in library.runnable():
        library.load(name)
    for variable in "C2JAX_KERNELS", "C2JAX_THREADS":
        monkeypatch.delenv(variable, raising=False)
    forget()
    yield
    forget()


def forget():
    for function in library.active, library.threads, builds.find_builds:
        function.cache_clear()


@pytest.fixture
def info(capsys):
    def row():
        with pytest.raises(SystemExit):
            main(["info"])
        return " ".join(re.search(r"Kernels(.*)oneDNN", capsys.readouterr().out, re.DOTALL)[1].split())

    return row


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """One of a single header, with no kernels in it or anywhere else."""
    (tmp_path / "native").mkdir()
    (tmp_path / "native/call.h").write_text("// as built")
    (tmp_path / "_c2jax_native").mkdir()
    digest = hashlib.sha256(b"// as built").hexdigest()
    (tmp_path / "_c2jax_native/sources.sha256").write_text(f"{digest}  native/call.h\n")
    monkeypatch.delenv("C2JAX_KERNEL_FOLDER", raising=False)
    monkeypatch.setattr(builds, "_ROOT", tmp_path)
    monkeypatch.setattr(builds, "find_spec", lambda name: None)
    return tmp_path


@needs_kernels
def test_the_best_build_is_active_unless_another_is_named(info, monkeypatch):
    monkeypatch.setenv("C2JAX_THREADS", "5")
    assert re.match(rf"{library.runnable()[0]}\b.*, on 5 threads", info())
    for name, shown in ("baseline", "baseline, on 5"), ("none", "not active.*C2JAX_KERNELS is none"):
        monkeypatch.setenv("C2JAX_KERNELS", name)
        forget()
        assert re.match(shown, info())


def test_an_unknown_build_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv("C2JAX_KERNELS", "avx3")
    with pytest.raises(c2jax.DeviceError, match=r"C2JAX_KERNELS is 'avx3'.*'none'"):
        c2jax.run(net(op("Scale", "x", "y", scale=0.37)), {"x": normal(7, 11)})


@pytest.mark.parametrize("value", ["0", "-2", "1.5", "many"])
def test_a_bad_number_of_threads_is_refused(value, monkeypatch):
    monkeypatch.setenv("C2JAX_THREADS", value)
    with pytest.raises(c2jax.DeviceError, match=f"C2JAX_THREADS must be a positive number, not '{value}'"):
        library.threads()


def test_a_huge_number_of_threads_is_capped(monkeypatch):
    monkeypatch.setenv("C2JAX_THREADS", str(2**70))
    assert library.threads() == 256


def test_nets_run_without_kernels(checkout, info):
    assert re.match("not active.*(not built|Windows)", info())
    x, w = normal(3, 13), normal(17, 13)
    y = c2jax.Model(net(op("MatMul", "x w", "y", trans_b=1), outputs="y"), {"w": w})(x)
    np.testing.assert_allclose(y, x @ w.T, atol=1e-5)


def test_kernels_that_do_not_load_are_left_out(checkout, info):
    (checkout / "_c2jax_native/libbaseline.so").write_text("no library")
    with pytest.warns(UserWarning, match="do not load"):
        assert re.match("not active.*do not load", info())


@needs_kernels
@pytest.mark.parametrize("changed", ["call.h", "new.cc"])
def test_kernels_that_are_older_than_their_sources_are_left_out(changed, request, info):
    baseline = builds.find_builds().paths["baseline"]
    checkout = request.getfixturevalue("checkout")
    (checkout / "_c2jax_native/libbaseline.so").symlink_to(baseline)
    forget()
    assert info().startswith("baseline")
    (checkout / "native" / changed).write_text("// edited")
    forget()
    with pytest.warns(UserWarning, match="sources have changed"):
        assert re.match("not active.*pip install", info())


def test_no_two_kernels_share_a_name():
    """One would be launched with the other's operands."""
    sources = "".join(path.read_text("utf-8") for path in (Path(__file__).parents[3] / "native").rglob("*.cc"))
    assert set(Counter(re.findall(r"^KERNEL\((\w+)\)", sources, re.MULTILINE)).values()) == {1}
