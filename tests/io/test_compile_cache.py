import errno
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import c2jax
from tests.nets import net, op


@pytest.fixture
def process(tmp_path, monkeypatch):
    """Runs a net as a new process would, and says whether its program came from the disk."""
    exits, events = [], []
    monkeypatch.setattr("c2jax.io.compile_cache.atexit", SimpleNamespace(register=lambda *call: exits.append(call)))

    def listen(event, **details):
        events.append(event)

    def run():
        events.clear()
        c2jax.use_compile_cache(tmp_path)
        y = c2jax.Model(net(op("Scale", "x", "y", scale=2.5)), {}, mode="compiled")(np.float32([2]))
        assert y.tolist() == [5]
        function, *arguments = exits.pop()
        function(*arguments)
        return "/jax/compilation_cache/cache_hits" in events

    before = {
        n: jax.config.values[n] for n in ["jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"]
    }
    jax.monitoring.register_event_listener(listen)
    yield run
    jax.monitoring.unregister_event_listener(listen)
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def cut(data):
    return data[:-9]


def flipped(data):
    """An entry's bytes differ from run to run, so writing a fixed byte would now and then change nothing."""
    return data[:99] + bytes([data[99] ^ 1]) + data[100:]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", [cut, flipped])
def test_a_damaged_entry_is_compiled_again_and_replaced(process, tmp_path, damage):
    assert [process(), process()] == [False, True]
    (entry,) = tmp_path.glob("compiled/*-cache")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [process(), process()] == [False, True]
    assert len(list(entry.parent.iterdir())) == 2


def test_an_entry_that_was_not_written_whole_is_not_sealed(process, tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        with open(path, "wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(type(jax._src.path.Path(tmp_path)), "write_bytes", fill_the_disk)
        with pytest.warns(UserWarning, match="No space left"):
            process()
    assert [path.name.endswith("-cache") for path in tmp_path.glob("compiled/*")] == [True]
    assert [process(), process()] == [False, True]
