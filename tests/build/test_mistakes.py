"""What Caffe2 passes over in silence is refused. Its scripts get a warning, and still run."""

import pytest

import c2jax
from c2jax.build import ModelHelper, NameScope, Net, brew, optimizer
from c2jax.build.clipping import GradientClipping
from tests.build.modes import native, script  # noqa: F401
from tests.nets import normal


def line(build=None):
    model = ModelHelper("line")
    model.AddGradientOperators([model.SumSqrElements(brew.fc(model, "x", "y", 1, 1), "loss")])
    if build:
        build(model, 0.1)
    return model


def clip(model):
    GradientClipping("by_value")(model.net, grad_map=model.param_to_grad)


MISTAKES = [
    (lambda: Net("n").Conv(["x", "w"], kernal=3), "'kernal' .did you mean 'kernel'"),
    (lambda: optimizer.SgdOptimizer(momentun=0.9), "did you mean 'momentum'"),
    (lambda: optimizer.SgdOptimizer(weight_decay=0.1), "no setting 'weight_decay'"),
    (lambda: optimizer.add_weight_decay(line(optimizer.build_sgd), 0.1), "after the update of 'y_w'"),
    (lambda: brew.add_weight_decay(line(optimizer.build_adam), 0.1), "after the update of 'y_w'"),
    (lambda: clip(line(optimizer.build_adagrad)), "clipping comes after"),
    (lambda: optimizer.build_ftrl(line(), max_gradient_norm=1.0), "no learning rate in a blob"),
    (lambda: optimizer.build_yellowfin(line(), policy="step"), "no learning rate in a blob"),
]


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_it_is_refused(mistake, message):
    with pytest.raises(c2jax.Error, match=message):
        mistake()


@pytest.mark.usefixtures("script")
@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_script_is_warned(mistake, message):
    with pytest.warns(UserWarning, match=message) as caught:
        mistake()
    assert caught[0].filename == __file__


@pytest.mark.usefixtures("native")
def test_an_optimizer_under_a_name_scope_counts_each_step_once():
    with NameScope("s"):
        model = line(optimizer.build_sgd)
    after = c2jax.run(model.net, c2jax.run(model.param_init_net, {"s/x": normal(2, 1)}))
    assert after["s/optimizer_iteration"].tolist() == [1]


def test_net_names_are_unique_though_few_are_kept():
    before = len(Net._net_names_used)
    names = [Net(name).Name() for name in ["few_2", "few", "few", "few", "few_1", "few_1_1", "few_4", "few"]]
    assert names == ["few_2", "few", "few_1", "few_3", "few_1_1", "few_1_1_1", "few_4", "few_5"]
    assert len(Net._net_names_used) == before + 3
