"""A layer model as `c2jax.train` takes it."""

from collections.abc import Mapping
from typing import Any

from c2jax.build.net import Net
from c2jax.ir.netdefs import with_ops
from c2jax.layers.helper import LayerModelHelper
from c2jax.layers.instantiator import generate_eval_net, generate_training_nets
from c2jax.layers.serving import with_names
from c2jax.proto import NetDef
from c2jax.runtime.run import run
from c2jax.training.tasks import Task, task_for


@task_for.register
def _(model: LayerModelHelper, workspace: Mapping[str, Any] | None, evaluates: bool) -> Task:
    """It starts from its variables, and gets the trained ones back."""
    init_net, train_net = generate_training_nets(model)
    variables = model.to_workspace()
    others = with_ops(init_net.Proto(), [op for op in init_net.Proto().op if not set(op.output) <= variables.keys()])
    nets = [train_net, *([generate_eval_net(model)] if evaluates else [])]
    numbers = {path for path, scalar in model.metrics_schema._columns() if scalar.dtype.base.kind in "biuf"}
    results = model._tensors_in(model.output_schema) | model._tensors_in(model.metrics_schema)
    metrics = [name for name in results if name in numbers and all(net.BlobIsDefined(results[name]) for net in nets)]
    # A result may have the name of a feature, and must not overwrite that.
    clashing = {column.blob: results.pop(column.blob) for column in model._layout if column.blob in results}
    named = [_named(model, net, results) for net in nets]
    return Task(
        named[0],
        run(others, variables) | ({} if workspace is None else workspace),
        eval_net=named[1] if evaluates else None,
        metrics=metrics,
        blobs={column.path: column.blob for column in model._layout if column.path not in results} | clashing,
        layout=model._layout,
        predictor=model._predictor(),
        keep=model.load_workspace,
    )


def _named(model: LayerModelHelper, net: Net, blobs: Mapping[str, str]) -> NetDef:
    """The net, which also writes those of `blobs` that it has under their names, and its total loss as "loss"."""
    losses = [net.SumElements(blob) for blob in model.loss.field_blobs() if net.BlobIsDefined(blob)]
    kept = {name: blob for name, blob in blobs.items() if net.BlobIsDefined(blob)}
    named = with_names(net.Proto(), kept | ({"loss": str(net.Sum(losses))} if losses else {}))
    named.name = model.name
    return named
