"""Export to ONNX. `translation` walks the net, `converters` has a function for each operator, and `files` writes it.

`examples` finds the types that converters go by, and `stages` checks a net whose choices rounding can change.

`nets` converts Caffe2's pair of nets without examples, and `sessions` runs anyone's ONNX model.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from c2jax.export.axes import Axes, DynamicAxes, check_sizes
from c2jax.export.checking import Check, OtherBatchError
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
    dynamic_axes: DynamicAxes | None = None,
    tolerance: float | None = None,
) -> Check:
    """Write a model, or the part of it that `outputs` need, as standard ONNX with a dynamic batch axis.

    The examples fix the inputs' dtypes and other axes, except for the steps of a recurrent net and for `dynamic_axes`,
    such as `{"data": {2: "height", 3: "width"}}` or `{"data": [2, 3]}`.

    ONNX Runtime runs the file on the examples and at other sizes. It is written only if each output is within
    `tolerance` of c2jax's, relative to its largest magnitude. The result says how near, and what was tried.
    """
    from c2jax.export.onnx.translation import translate

    files = import_extra("c2jax.export.onnx.files")
    stages = import_extra("c2jax.export.onnx.stages")
    subgraph = Subgraph.without_scopes(model) if outputs is None else Subgraph(model, outputs)
    fed = subgraph.examples(example_inputs)
    graph = translate(subgraph, fed)
    axes = Axes.of(subgraph, fed, dynamic_axes)

    def attempt(temporary: Path, axes: Axes) -> Check:
        files.write(graph, axes.labels, temporary)
        session = files.runner(temporary, "the export, so nothing was written")

        def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            results = session(inputs)
            return {name: results[y.name] for name, y in graph.outputs.items()}

        checker = stages.StagedChecker(subgraph, fed, run, tolerance, graph=graph, labels=axes.labels)
        return check_sizes(checker, axes, checker.on_larger_batch(axes.batch, checker.on_examples()))

    with staged(Path(path)) as temporary:
        try:
            return attempt(temporary, axes)
        except OtherBatchError:
            if not axes.named.keys().isdisjoint(axes.batch.items()):  # it was asked for by name
                raise
            check = attempt(temporary, replace(axes, batch={}))
            return check.noting("The batch size is fixed, because the export was wrong at another.")
