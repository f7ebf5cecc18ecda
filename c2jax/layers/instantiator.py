"""A layer model's nets. With `include_tags`, a net has only the layers that have one of those tags."""

from collections.abc import Collection

from c2jax.build.backward import backward_pass
from c2jax.build.net import Net
from c2jax.build.schema import Field
from c2jax.layers.helper import LayerModelHelper
from c2jax.layers.parameters import resets
from c2jax.layers.stack import joined, only
from c2jax.layers.tags import InstantiationContext

__all__ = [
    "generate_eval_net",
    "generate_predict_net",
    "generate_training_nets",
    "generate_training_nets_forward_only",
    "shrink_output_schema",
]

Included = Collection[str] | None


def shrink_output_schema(net: Net, out_schema: Field) -> Field:
    """The part of a struct whose blobs the net has."""
    return only(out_schema, net.BlobIsDefined)


def _forward(model: LayerModelHelper, name: str, context: str, tags: Included, init_net: Net | None = None) -> Net:
    model._write(net := Net(name), context, init_net, tags)
    predicts = context == InstantiationContext.PREDICTION
    net.set_input_record(model.input_feature_schema if predicts else model._inputs)
    outputs = model.output_schema if predicts else joined(model.output_schema, model.metrics_schema, "output")
    outputs = shrink_output_schema(net, outputs)
    if all(map(net.BlobIsDefined, outputs.field_blobs())):
        net.set_output_record(outputs)
    return net


def generate_predict_net(model: LayerModelHelper, include_tags: Included = None) -> Net:
    return _forward(model, "predict_net", InstantiationContext.PREDICTION, include_tags)


def generate_eval_net(model: LayerModelHelper, include_tags: Included = None) -> Net:
    """The predict net with the losses and metrics."""
    return _forward(model, "eval_net", InstantiationContext.EVAL, include_tags)


def generate_training_nets_forward_only(model: LayerModelHelper, include_tags: Included = None) -> tuple[Net, Net]:
    """The init net, and the train net without gradients."""
    init_net = model.create_init_net("train_init_net")
    return init_net, _forward(model, "train_net", InstantiationContext.TRAINING, include_tags, init_net)


def generate_training_nets(model: LayerModelHelper, include_tags: Included = None) -> tuple[Net, Net]:
    """The init net, and the net that takes one step of training."""
    init_net, net = generate_training_nets_forward_only(model, include_tags)
    model.apply_regularizers_on_loss(net, init_net)
    forward = [op for op in net.Proto().op if not resets(op, model._params)]
    backward, grads = backward_pass(forward, model.loss.field_blobs())
    net.extend_ops(backward)
    model.apply_post_grad_net_modifiers(net, init_net, grads, modify_output_record=True)
    model.apply_optimizers(net, init_net, grads)
    model.apply_regularizers_after_optimizer(net, init_net, grads)
    model.apply_final_net_modifiers(net, init_net, grads, modify_output_record=True)
    return init_net, net
