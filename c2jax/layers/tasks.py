"""A layer model as `c2jax.train` takes it."""

from collections.abc import Mapping
from typing import Any

from c2jax.build.net import Net
from c2jax.ir.netdefs import with_ops
from c2jax.layers.helper import LayerModelHelper
from c2jax.layers.instantiator import generate_eval_net, generate_training_nets
from c2jax.layers.serving import names_in, with_names
from c2jax.proto import NetDef
from c2jax.runtime.run import run
from c2jax.training.tasks import Task, task_for


@task_for.register
def _(model: LayerModelHelper, workspace: Mapping[str, Any] | None, evaluates: bool) -> Task:
    """It starts from its variables, and gets the trained ones back."""
    init_net, train_net = generate_training_nets(model)
    variables = model.to_workspace()
    others = with_ops(init_net.Proto(), [op for op in init_net.Proto().op if not set(op.output) <= variables.keys()])
    nets = [_named(model, net) for net in [train_net, *([generate_eval_net(model)] if evaluates else [])]]
    numbers = [path for path, scalar in model.metrics_schema._columns() if scalar.dtype.base.kind in "biuf"]
    return Task(
        nets[0],
        run(others, variables) | ({} if workspace is None else workspace),
        eval_net=nets[1] if evaluates else None,
        metrics=[name for name in numbers if all(name in net.external_output for net in nets)],
        layout=model._layout,
        predictor=model._predictor(),
        keep=model.load_workspace,
    )


def _named(model: LayerModelHelper, net: Net) -> NetDef:
    """The net with the sum of its losses as "loss", and its outputs and metrics under their names in the schemas."""
    losses = [net.SumElements(blob) for blob in model.loss.field_blobs() if net.BlobIsDefined(blob)]
    blobs = names_in(model.output_schema) | names_in(model.metrics_schema)
    blobs |= {"loss": str(net.Sum(losses))} if losses else {}
    fed = {column.blob for column in model._layout}
    kept = {name: blob for name, blob in blobs.items() if net.BlobIsDefined(blob) and (name == blob or name not in fed)}
    named = with_names(net.Proto(), kept)
    named.name = model.name
    return named
