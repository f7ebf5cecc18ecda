import numpy as np
import pytest

from c2jax.compat.python import brew, model_helper, optimizer, workspace
from tests.compat.shell import fresh_workspaces  # noqa: F401


def test_a_registered_helper_takes_arg_scope(monkeypatch):
    monkeypatch.setattr(brew, "_helpers", dict(brew._helpers))

    def echo(model, order, size=1):
        return order, size

    brew.Register(echo)
    with brew.arg_scope(brew.echo, size=2):
        assert brew.echo(model_helper.ModelHelper()) == ("NCHW", 2)
    with pytest.raises(AttributeError, match="already has"):
        brew.Register(echo)
    with pytest.raises(AttributeError, match="did you mean 'max_pool'"):
        brew.maxpool  # noqa: B018


def test_optimizers_are_numbered_across_models_and_take_an_injected_rate():
    optimizer.reset_optimizer_instance_count()
    optimizer.SgdOptimizer()
    model = model_helper.ModelHelper()
    model.AddGradientOperators([brew.fc(model, "x", "y", 1, 1)])
    assert isinstance(optimizer.build_sgd(model, 0.5, allow_lr_injection=True), optimizer.Optimizer)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", np.ones((1, 1), np.float32))
    optimizer.set_lr_injection(4)
    workspace.RunNetOnce(model.net)
    assert optimizer.get_lr_injection() == 4
    assert (workspace.FetchBlob("SgdOptimizer_1_lr_cpu"), workspace.FetchBlob("y_b")) == (-0.5, -2)
