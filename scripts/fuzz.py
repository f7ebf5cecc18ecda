"""Search for bytes on which a reader fails with anything but c2jax's own error. It needs `pip install atheris`.

    python scripts/fuzz.py {blobs,nets} -max_total_time=600

The search is guided by coverage, and starts from valid files. Further arguments go to libFuzzer, which writes
an input that fails to the current folder.
"""

import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris
import numpy as np

with atheris.instrument_imports(include=["c2jax"]):
    import c2jax
    from c2jax.compat.python.core import CreateOperator as Op
    from c2jax.ops.data.dictionaries import Index, Map
    from c2jax.proto import NetDef
    from c2jax.values import Int8Tensor


def sample_blobs(folder):
    ids = np.int64([4, 5])
    arrays = {"f": np.float32([[1, 2]]), "h": np.float16([3]), "i": ids, "b": np.array(True), "u": np.uint8([1])}
    others = {
        "s": np.array([b"text"], object),
        "t": b"text",
        "q": Int8Tensor(np.uint8([1, 2]), 0.5, 1),
        "index": Index.of(ids, 9, False),
        "map": Map(ids, ids),
    }
    for name, value in (arrays | others).items():
        c2jax.save_blobs({name: value}, folder / f"{name}.minidb")
    for protocol in (0, 2, 5):
        (folder / f"{protocol}.pkl").write_bytes(pickle.dumps({"blobs": arrays, "cfg": "text"}, protocol))


def sample_nets(folder):
    body = NetDef(op=[Op("Relu", "x", "y")])
    operators = [
        Op("Conv", ["x", "w"], "y", kernel=3, order="NCHW", pads=[1, 1, 1, 1]),
        Op("Cast", "x", "y", to="float"),
        Op("Slice", "x", "y", starts=[0], ends=[-1]),
        Op("LearningRate", "x", "y", base_lr=0.1, policy="step", stepsize=2, gamma=0.5),
        Op("ATen", ["x", "w"], "y", operator="add"),
        Op("If", "c", "y", then_net=body, else_net=body),
        Op("While", "c", "y", loop_net=body, cond_net=body),
        Op("Do", "x", ["y", "scope"], net=body, inner_blobs=["x", "y"], outer_blobs_idx=[0, 1]),
        Op("ONNXWhile", ["n", "c", "x"], "y", body=body, has_trip_count=True),
        Op("RecurrentNetwork", ["x", "h"], ["y", "scope"], step_net=str(body), recurrent_states=["h"]),
        Op("ReluGradient", ["y", "y_grad"], "x_grad"),
    ]
    for op in operators:
        net = NetDef(name="n", op=[*body.op, op], external_output=op.output[:1])
        (folder / f"{op.type}.pb").write_bytes(net.SerializeToString())
        (folder / f"{op.type}.pbtxt").write_text(str(net))


READERS = {"blobs": (sample_blobs, c2jax.load_blobs), "nets": (sample_nets, c2jax.load_model)}


def main(program, kind, *flags):
    os.environ.setdefault("C2JAX_MAX_BYTES", "1e6")
    write_samples, read = READERS[kind]
    with TemporaryDirectory() as corpus, TemporaryDirectory() as scratch:
        path = Path(scratch, "file")

        def attempt(data):
            path.write_bytes(data)
            with suppress(c2jax.Error):
                read(path)

        write_samples(Path(corpus))
        atheris.Setup([program, corpus, "-timeout=10", *flags], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv)
