"""Building a layer model, and the nets that it writes."""

import numpy as np
import pytest

from c2jax import layers
from c2jax.build import NameScope, schema
from c2jax.build.clipping import GradientClipping
from c2jax.build.errors import ModelError, UnknownArgumentWarning
from c2jax.build.optimizer import AdagradOptimizer
from c2jax.build.parameters import ParameterSharing
from c2jax.build.regularizers import L2Norm, MaxNorm
from c2jax.layers import Tags
from c2jax.layers.normalization import BatchNormalizer
from c2jax.layers.records import is_request_only_scalar, set_request_only
from tests.build.modes import script  # noqa: F401
from tests.layers.models import ids, model_of, rows, struct


def types(net):
    return [op.type for op in net.Proto().op]


@pytest.fixture
def built():
    fields = {"x": rows(2), "sparse": struct(ids=schema.List(ids()), raw=schema.List(np.int64)), "n": ids()}
    return model_of(struct(label=rows(1)), **fields)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda m, x: m.FC(x.sparse.ids, 2), r"Layer 'fc' \(FC\): field 'sparse:ids' must be a Scalar, not a List"),
        (lambda m, x: m.FC(x.n, 2), "field 'n' must hold floats, not int64"),
        (lambda m, x: m.FC(m.Transpose(x.x), 2), "its input 'Transpose/field_0' has no known type"),
        (lambda m, x: m.FC(rows(2), 2), "its input has no blob"),
        (lambda m, x: m.SparseLookup(x.x, 2, "Sum"), "'sparse_lookup'.*field 'x' must be a List, not a Scalar"),
        (lambda m, x: m.SparseLookup(x.sparse.raw, 2, "Sum"), "field 'sparse:raw:values' has no size"),
        (lambda m, x: m.SparseLookup(x.sparse.ids, 2, "sum"), "did you mean 'Sum'"),
        (lambda m, x: m.BatchLRLoss(struct(label=x.n, logits=x.x)), r"lacks the field 'logit' \(did you mean 'logits'"),
        (lambda m, x: m.Concat(struct(a=x.x, b=x.n)), r"field 'b' has rows of shape \(\), which do not join"),
        (lambda m, x: m.Split(x.x, 0), "num_splits must be positive"),
        (lambda m, x: m.Concat(x), "field 'sparse' must be a Scalar, not a Struct"),
        (lambda m, x: m.Relu(x.sparse.ids), r"Layer 'Relu'.*'sparse:ids:values'.*it takes the inputs \(x\), but has 2"),
        (lambda m, x: m.BatchSoftmaxLoss(struct(label=x.n, prediction=x.n)), "'prediction' must hold floats"),
        (lambda m, x: m.BatchLRLoss(struct(label=x.n, logit=x.n)), "field 'logit' must hold floats, not int64"),
    ],
)
def test_the_wrong_field_names_its_path_and_the_layer(built, add, message):
    with pytest.raises(layers.LayerError, match=message):
        add(*built)


def test_a_schema_or_an_initializer_of_the_wrong_kind_is_named(built):
    model, x = built
    with pytest.raises(ModelError, match="input_feature_schema of model 'm' is a schema's Field, not a dict"):
        layers.LayerModelHelper("m", {"x": np.float32})
    with pytest.raises(ModelError, match=r"initializer of 'fc/w' is a pair, such as \('XavierFill', \{\}\)"):
        model.FC(x.x, 1, weight_init="XavierFill")


def test_a_mistyped_layer_names_the_nearest(built):
    with pytest.raises(AttributeError, match="did you mean 'SparseLookup'"):
        built[0].SparseLookUp()


def sampled(model, x, **keywords):
    return model.SamplingTrain(struct(input=x.x, indices=x.n, sampling_prob=x.x), "FC", 2, **keywords)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda m, x: m.Dropout(x.x, ration=0.1), r"\(Dropout\) has no argument 'ration' \(did you mean 'ratio'"),
        (lambda m, x: m.Dropout(x.x, p=0.1), "has no argument 'p'"),
        (lambda m, x: m.FC(x.x, 1, activation="relu"), r"'fc' \(FC\) has no argument 'activation'"),
        (lambda m, x: m.FC(x.x, 1, transpose=True), "did you mean 'transposed'"),
        (lambda m, x: m.Relu(x.x, tag="mine"), "did you mean 'tags'"),
        (lambda m, x: sampled(m, x, subtract_log_odds=False), "did you mean 'subtract_log_odd'"),
        (lambda m, x: sampled(m, x, weight_optimizer=None), "did you mean 'weight_optim'"),
    ],
)
@pytest.mark.usefixtures("script")
def test_a_keyword_that_a_layer_ignores_is_named(built, add, message):
    with pytest.warns(UnknownArgumentWarning, match=message) as caught:
        add(*built)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.usefixtures("script")
def test_keywords_that_a_layer_passes_on_are_welcome(built):
    class _Scaled(layers.ModelLayer):
        def __init__(self, model, input_record, factor=1.0, **kwargs):
            super().__init__(model, "scaled", input_record, **kwargs)
            self.output_schema = self.new_output()

        def add_ops(self, net):
            net.Scale(self.input_record(), self.output_schema(), **self.kwargs)

    model, x = built
    model.FC(x.x, 1, engine="FAST", axis_w=1, float16_compute=False, tags="mine")
    model.LeakyRelu(x.x, alpha=0.5)
    sampled(model, x, weight_optim=model.NoOptim, engine="FAST")
    model.add_layer(_Scaled(model, x.x, scale=2.0))
    with pytest.warns(UnknownArgumentWarning, match="did you mean 'factor'"):
        model.add_layer(_Scaled(model, x.x, factr=2.0))


def test_each_net_has_its_own_layers_inputs_and_outputs(built):
    model, x = built
    with Tags(Tags.TRAIN_ONLY), Tags("mine"):
        model.Abs(x.x)
    logit = model.FC(x.x, 1)
    loss = model.BatchMSELoss(struct(label=model.trainer_extra_schema.label, prediction=logit))
    model.output_schema = struct(logit=logit, loss=loss)
    model.add_metric_field("error", loss)
    predict, evaluate = layers.generate_predict_net(model), layers.generate_eval_net(model)
    assert types(predict) == ["FC"]
    assert predict.output_record().field_names() == ["logit"]
    assert evaluate.output_record().field_names() == ["logit", "loss", "error"]
    assert "label" in evaluate.external_inputs and "label" not in predict.external_inputs
    assert "Abs" not in types(evaluate)
    assert types(layers.generate_training_nets_forward_only(model, include_tags=["mine"])[1]) == ["Abs"]


def test_the_train_net_applies_each_parameters_optimizer_and_regularizer(built):
    model, x = built
    bag = model.SparseLookup(x.sparse.ids, 2, "Sum", weight_optim=AdagradOptimizer(), regularizer=MaxNorm())
    model.output_schema = model.FC(bag, 1, bias_optim=model.NoOptim, weight_reg=L2Norm(0.1))
    model.add_loss(model.AveragedLoss(model.output_schema))
    model.add_post_grad_net_modifiers(GradientClipping("by_value"))
    first, second = (layers.generate_training_nets(model)[1] for _ in range(2))
    writers = {name: [op.type for op in first.Proto().op if name in op.output] for name in map(str, model.params)}
    assert writers == {
        "sparse_lookup/w": ["SparseAdagrad", "SparseNormalize"],
        "sparse_lookup/scale_bias": [],
        "fc/w": ["WeightedSum"],
        "fc/b": [],
    }
    assert {"LpNorm", "Clip"} <= set(types(first))
    assert types(first) == types(second)


def test_a_parameter_without_an_optimizer_is_named(built):
    model, x = built
    model.default_optimizer = None
    model.output_schema = model.loss = model.FC(x.x, 1)
    with pytest.raises(ModelError, match="'fc/w' has no optimizer"):
        layers.generate_training_nets(model)


def test_shared_parameters_must_agree(built):
    model, x = built
    with NameScope("tower"), ParameterSharing({"b": "a", "c": "a"}):
        model.FC(x.x, 1, name="a")
        with pytest.raises(ModelError, match=r"'tower/a/w' has shape \[1, 2\], and is now wanted with \[3, 2\]"):
            model.FC(x.x, 3, name="b")
        with pytest.raises(ModelError, match="two optimizers"):
            model.FC(x.x, 1, name="c", weight_optim=AdagradOptimizer())
    assert [layer.name for layer in model.layers] == ["tower/a"]


def test_operators_are_layers_whose_types_are_inferred(built):
    model, x = built
    assert model.Mul([x.x, model.global_constants["ONE"]], broadcast=1) == rows(2)
    assert model.TopK(x.x, ["best", "where"], k=1) == struct(best=rows(1), where=rows(1, dtype=np.int32))
    assert model.Relu(x.x, output_dtypes=(np.float16, 5)) == rows(5, dtype=np.float16)
    assert BatchNormalizer(0.5)(model, x.x) == rows(2)
    assert model.layers[-1].momentum == 0.5


def test_outputs_are_request_only_if_all_inputs_are(built):
    model, x = built
    other = model.Abs(x.x)
    set_request_only(x.x)
    assert is_request_only_scalar(model.Abs(x.x))
    assert not is_request_only_scalar(model.Add([x.x, other]))


def test_a_constant_is_added_once(built):
    model, _ = built
    blob = model.add_global_constant("pair", [1, 2], np.int32)
    assert model.maybe_add_global_constant("pair", [1, 2], np.int32) == blob
    with pytest.raises(ModelError, match="another value"):
        model.maybe_add_global_constant("pair", [1, 3], np.int32)
    assert model.to_workspace().fetch(blob).tolist() == [1, 2]
