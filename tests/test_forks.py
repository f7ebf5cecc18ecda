import subprocess
import sys

SCRIPT = """
import multiprocessing, numpy as np, c2jax
net, x = c2jax.load_net(b'op {type: "Relu" input: "x" output: "y"}'), np.ones(3, "f")

def in_child(call):
    child = multiprocessing.get_context("fork").Process(target=call)
    child.start(), child.join(60)
    print(child.exitcode, flush=True)
    child.kill()

in_child(lambda: c2jax.Model(net, {})(x))
model = c2jax.Model(net, {})
model(x)
in_child(lambda: model(x))
in_child(lambda: c2jax.run(net, {"x": x}))
"""


def test_a_forked_child_answers_or_names_spawn():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["0", "1", "1"] and done.stderr.count("get_context('spawn')") == 2
