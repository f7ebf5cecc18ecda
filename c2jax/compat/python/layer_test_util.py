"""A base class for users' tests of layers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from c2jax import layers
from c2jax.build import schema
from c2jax.build.core.arguments import MakeArgument
from c2jax.build.net import Net
from c2jax.compat.python import test_util, workspace
from c2jax.proto import Argument


class OpSpec(NamedTuple):
    """What an operator must be. None, for a part or for one of its blobs, matches anything."""

    type: str
    input: Sequence[Any] | None
    output: Sequence[Any] | None
    arg: Mapping[str, Any] | None = None


class LayersTestCase(test_util.TestCase):
    """Each test, and each example that Hypothesis draws, starts with an empty workspace and a new `self.model`."""

    def setUp(self) -> None:
        super().setUp()
        self.reset_model()

    def setup_example(self) -> None:
        workspace.ResetWorkspace()
        self.reset_model()

    def reset_model(self, input_feature_schema: Any = None, trainer_extra_schema: Any = None) -> None:
        """By default the model's one input is `float_features`, with rows of 32."""
        usual = schema.Struct(("float_features", schema.Scalar((np.float32, 32))))
        self.model = layers.LayerModelHelper("test_model", input_feature_schema or usual, trainer_extra_schema)

    def new_record(self, schema_obj: schema.Field) -> Any:
        return schema.NewRecord(self.model.net, schema_obj)

    def get_training_nets(self, add_constants: bool = False) -> tuple[Net, Net]:
        """The fills and the forward operators of all layers. The global constants are left out unless asked for."""
        nets = (self.model.create_init_net if add_constants else Net)("train_init_net"), Net("train_net")
        for layer in self.model.layers:
            layer.add_operators(nets[1], init_net=nets[0])
        return nets

    def get_eval_net(self) -> Net:
        return layers.generate_eval_net(self.model)

    def get_predict_net(self) -> Net:
        return layers.generate_predict_net(self.model)

    def run_train_net(self) -> None:
        """Initializes the model and takes one step."""
        self._run(layers.generate_training_nets, 1)

    def run_train_net_forward_only(self, num_iter: int = 1) -> None:
        self.assertGreater(num_iter, 0)
        self._run(layers.generate_training_nets_forward_only, num_iter)

    def _run(self, generate: Any, times: int) -> None:
        self.model.output_schema = schema.Struct()
        init_net, net = generate(self.model)
        for each in (init_net, *[net] * times):
            workspace.RunNetOnce(each)

    def assertBlobsEqual(self, spec_blobs: Sequence[Any] | None, op_blobs: Sequence[Any]) -> None:
        if spec_blobs is not None:
            blanked = [None if want is None else got for want, got in zip(spec_blobs, op_blobs, strict=False)]
            self.assertEqual(list(spec_blobs)[: len(op_blobs)], blanked)
            self.assertEqual(len(spec_blobs), len(op_blobs), f"{list(spec_blobs)} against {list(op_blobs)}")

    def assertArgsEqual(self, spec_args: Mapping[str, Any], op_args: Sequence[Argument]) -> None:
        """The arguments must be exactly these, in any order."""
        wanted = {name: MakeArgument(name, value) for name, value in spec_args.items()}
        self.assertEqual(wanted, {argument.name: argument for argument in op_args})

    def assertNetContainOps(self, net: Net, op_specs: Sequence[OpSpec]) -> Any:
        """The net must have exactly these operators, in order. It returns them."""
        ops = net.Proto().op
        self.assertEqual([spec.type for spec in op_specs], [op.type for op in ops])
        for spec, op in zip(op_specs, ops, strict=True):
            self.assertBlobsEqual(spec.input, op.input)
            self.assertBlobsEqual(spec.output, op.output)
            if spec.arg is not None:
                self.assertArgsEqual(spec.arg, op.arg)
        return ops
