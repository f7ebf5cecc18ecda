"""`caffe2.python.layer_test_util` passes what holds and fails what does not, and the shells have Caffe2's names."""

import importlib

import numpy as np
import pytest

import c2jax.compat
from c2jax.compat.python import schema, workspace
from c2jax.compat.python.layer_test_util import LayersTestCase, OpSpec


class TestLayersTestCase(LayersTestCase):
    def test_specs_match_operators(self):
        y = self.model.FC(self.model.input_feature_schema.float_features, 2)
        init_net, net = self.get_training_nets()
        fills = self.assertNetContainOps(init_net, [OpSpec("UniformFill", [], None)] * 2)
        right = OpSpec("FC", [None, fills[0].output[0], "fc/b"], [y()], {"axis": 1})
        self.model.output_schema = y
        for each in (net, self.get_eval_net(), self.get_predict_net()):
            self.assertNetContainOps(each, [right])
        changes = [{"type": "Conv"}, {"input": [None] * 2}, {"input": [None] * 4}, {"output": ["z"]}]
        changes += [{"arg": {"axis": 2}}, {"arg": {}}]
        for specs in ([], [right] * 2, *([right._replace(**change)] for change in changes)):
            with self.assertRaises(AssertionError):
                self.assertNetContainOps(net, specs)

    def test_constants_are_left_out_unless_asked_for(self):
        self.assertFalse(self.get_training_nets()[0].BlobIsDefined("ONE"))
        self.assertTrue(self.get_training_nets(add_constants=True)[0].BlobIsDefined("ONE"))

    def test_nets_run_on_the_current_workspace(self):
        schema.FeedRecord(x := self.new_record(schema.Scalar(np.float32)), [np.ones((2, 1), np.float32)])
        seen = self.model.LastNWindowCollector(x, 3).num_visited
        self.run_train_net_forward_only(num_iter=2)
        self.assertEqual(workspace.FetchBlob(seen()), 4)
        self.model.loss = schema.Struct()
        self.run_train_net()
        self.assertEqual(workspace.FetchBlob(seen()), 2)
        self.setup_example()
        self.assertEqual((self.model.layers, workspace.Blobs()), ([], []))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("layers.fc_without_bias", "FCWithoutBias"),
        ("layers.batch_lr_loss", "BatchLRLoss"),
        ("layers.build_index", "MapToRange"),
        ("layers.sampling_trainable_mixin", "SamplingTrainableMixin"),
        ("layers.layers", "ModelLayer"),
        ("layers.tags", "Tags"),
        ("layer_model_instantiator", "generate_training_nets"),
        ("normalizer", "BatchNormalizer"),
        ("regularizer", "L1Norm"),
        ("regularizer_context", "UseRegularizer"),
    ],
)
def test_scripts_find_the_layers(module, name):
    c2jax.compat.install()
    assert getattr(importlib.import_module(f"caffe2.python.{module}"), name).__name__ == name
