"""Export to ONNX. `translation` walks the net, the family modules hold its converters, and `files` writes it.

`nets` converts Caffe2's pair of nets without examples, and `sessions` runs anyone's ONNX model.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from c2jax.export.checking import Check, OtherBatchError, batched_inputs, check_answers
from c2jax.export.extras import import_extra
from c2jax.export.staging import staged
from c2jax.export.subgraphs import Subgraph
from c2jax.model import Model


def export_onnx(
    model: Model,
    path: str | os.PathLike[str],
    example_inputs: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    *,
    tolerance: float | None = None,
) -> Check:
    """Write a model, or the part of it that `outputs` need, as standard ONNX with a dynamic batch axis.

    The examples fix the inputs' dtypes and other axes. ONNX Runtime runs the file on them, and it is written only
    if each output is within `tolerance` of c2jax's, relative to its largest magnitude. The result says how near.
    """
    from c2jax.export.onnx.translation import translate

    files = import_extra("c2jax.export.onnx.files")
    subgraph = Subgraph(model, outputs)
    fed = subgraph.examples(example_inputs)
    graph = translate(subgraph, fed)

    def attempt(temporary: Path, batched: Sequence[str]) -> Check:
        files.write(graph, batched, temporary)
        session = files.runner(temporary, "the export, so nothing was written")

        def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            results = session(inputs)
            return {name: results[y.name] for name, y in graph.outputs.items()}

        return check_answers(subgraph, fed, run, batched, tolerance)

    with staged(Path(path)) as temporary:
        try:
            return attempt(temporary, batched_inputs(subgraph, fed))
        except OtherBatchError:  # as when a net folds its batch into an image's height
            return attempt(temporary, ()).noting("The batch size is fixed, because the export was wrong at another.")
