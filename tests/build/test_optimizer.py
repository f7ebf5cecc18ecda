import numpy as np
import pytest

import c2jax
from c2jax.build import NameScope, brew, optimizer
from c2jax.build.clipping import GradientClipping
from c2jax.build.errors import ModelError, UnknownArgumentWarning
from c2jax.build.initializers import Initializer, PseudoFP16Initializer
from c2jax.build.model_helper import ModelHelper
from c2jax.build.modifiers import UseOptimizer
from tests.build.modes import script  # noqa: F401

# Recorded from Caffe2: the suffixes of the table's state, and each parameter's last element after three steps.
RECORDED = [
    ("sgd", "both", {"policy": "step", "stepsize": 2, "gamma": 0.5}, "", [2.6215, -0.020899, 0.21567]),
    ("sgd", "both", {"momentum": 0.9, "lars": 0.5, "max_gradient_norm": 0.5}, "momentum", [2.8704, -0.96882, 0.25676]),
    (
        "sgd",
        "both",
        {"momentum": 0.9, "nesterov": False, "sparse_dedup_aggregator": "mean"},
        "momentum",
        [2.272, 0.32092, -0.13784],
    ),
    ("adagrad", "both", {"weight_decay": 0.1}, "squared_sum", [2.6803, -0.795, 0.43083]),
    (
        "adagrad",
        "sparse",
        {"rowWise": True, "counter_halflife": 3, "weight_decay": 0.1},
        "avg_squared_sum prev_update_iter update_counter",
        [2.5066],
    ),
    ("wngrad", "both", {"moment_init": 1.0}, "moment", [2.6534, 0.36059, 0.28232]),
    ("storm", "both", {}, "grad_sq_sum moment", [2.9808, -0.99725, 0.27371]),
    ("adadelta", "both", {}, "squared_moment squared_moment_update", [2.9729, -0.98653, 0.26342]),
    (
        "ftrl",
        "both",
        {"engine": "", "alpha": 0.5, "lambda1": 0.01, "lambda2": 0.0},
        "ftrl_nz",
        [2.0963, -0.37093, 0.34485],
    ),
    ("gftrl", "dense", {"alpha": 0.5, "lambda1": 0.01, "lambda2": 0.0}, "gftrl_nz", [2.3404, -0.27022, -0.021349]),
    ("adam", "both", {}, "first_moment second_moment", [2.4191, -0.75381, 0.48501]),
    ("adam", "dense", {"use_lr_adaption": True}, "first_moment second_moment", [2.7515, -0.75342, 0.075285]),
    ("adam", "sparse", {"rowWise": True}, "avg_second_moment first_moment", [2.1657]),
    ("adam", "sparse", {"use_smart_decay": True}, "first_moment last_seen second_moment", [-0.082504]),
    ("decay_adagrad", "both", {"beta1": 0.5, "weight_decay": 0.1}, "squared_sum", [2.6941, -0.8004, 0.39652]),
    (
        "yellowfin",
        "dense",
        {},
        "curv_win g2_avg g_avg lr_avg moment mu_avg scalars_memory",
        [2.7125, -0.010531, 0.042631],
    ),
    ("rms_prop", "dense", {"momentum": 0.5}, "mean_squares momentum", [2.4645, -0.4175, 0.047514]),
]


def regression(kind="dense"):
    """A loss over a weight `w`, a bias `b`, and a table `e` that is looked up unless `kind` is "dense"."""
    model = ModelHelper()

    def param(name, values, tag):
        fill = Initializer("GivenTensorFill", values=np.float32(values).ravel())
        return model.create_param(name, list(np.shape(values)), fill, tag)

    x = param("e", [[1, -2], [0.5, 3]], "WEIGHT")
    if kind != "dense":
        x = model.Gather([x, model.net.Const(np.int32([1, 0, 1]), "ids")], "rows")
    if kind != "sparse":
        x = model.FC([x, param("w", [[0.5, -1]], "WEIGHT"), param("b", [0.25], "BIAS")], "y")
    model.AddGradientOperators([model.AveragedLoss(model.Sqr(x, "squares"), "loss")])
    return model


def build(model, name, settings):
    rate = [] if "ftrl" in name else [0.1]
    return getattr(optimizer, f"build_{name}")(model, *rate, **settings)


def train(model, steps=1, **fed):
    ws = c2jax.run(model.param_init_net, c2jax.Workspace()) | fed
    for _ in range(steps):
        ws = c2jax.run(model.net, ws)
    return ws


@pytest.mark.parametrize(("name", "kind", "settings", "state", "want"), RECORDED)
def test_training_gives_caffe2s_numbers(name, kind, settings, state, want):
    model = regression(kind)
    local = build(model, name, settings).get_auxiliary_parameters().local
    ws = train(model, 3)
    assert sorted(str(blob)[2:] for blob in local if str(blob).startswith("e_")) == state.split()
    np.testing.assert_allclose([ws.fetch(str(param)).ravel()[-1] for param in model.params], want, rtol=2e-4)


def test_weights_decay_and_biases_do_not():
    plain, decayed = regression(), regression()
    optimizer.add_weight_decay(decayed, 0.5)
    before, after = train(plain), train(decayed)
    np.testing.assert_allclose(after.fetch("w_grad") - before.fetch("w_grad"), [[0.25, -0.5]], rtol=1e-5)
    np.testing.assert_array_equal(after.fetch("b_grad"), before.fetch("b_grad"))


def test_an_injected_rate_scales_the_step():
    model = regression()
    optimizer.build_sgd(model, 0.1, allow_lr_injection=True)
    ws = train(model, lr_injection=np.float32([3]))
    np.testing.assert_allclose(ws.fetch("b"), 0.25 - 0.3 * ws.fetch("b_grad"), rtol=1e-5)


def test_optimizers_chosen_by_tag_have_their_own_rates():
    model = ModelHelper()
    with UseOptimizer({"BIAS": optimizer.SgdOptimizer(0.5)}):
        brew.fc(model, "x", "y", 1, 1, ("ConstantFill", {}))
    model.AddGradientOperators(["y"])
    optimizer.build_sgd(model, 0.25)
    ws = train(model, x=np.ones((1, 1), np.float32))
    assert (ws.fetch("y_w").item(), ws.fetch("y_b").item()) == (-0.25, -0.5)
    assert (ws.fetch("SgdOptimizer_0_lr_cpu"), ws.fetch("SgdOptimizer_1_lr_cpu")) == (-0.25, -0.5)


@pytest.mark.parametrize(("name", "want"), [("multi_precision_sgd", 0.9999), ("fp16_sgd", 0.9998)])
def test_float16_parameters_keep_small_steps_in_their_twins(name, want):
    model = ModelHelper()
    weight = model.create_param("w", [1], PseudoFP16Initializer("ConstantFill", value=1.0))
    model.AddGradientOperators([model.HalfToFloat(weight, "loss")])
    getattr(optimizer, f"build_{name}")(model, 1e-4, **({"weight_decay": 1.0} if name == "fp16_sgd" else {}))
    ws = train(model)
    np.testing.assert_allclose(ws.fetch("w_fp32"), [want], rtol=1e-6)
    assert ws.fetch("w").dtype == np.float16


def test_state_under_a_name_scope_has_the_names_in_caffe2s_checkpoints():
    with NameScope("s"):
        sgd, adam = build(regression(), "sgd", {"momentum": 0.9}), build(regression(), "adam", {})
    assert sgd.get_auxiliary_parameters().local[0] == "s/s/e_momentum"
    assert adam.get_auxiliary_parameters().local[0] == "s/e_first_moment"


def test_row_state_of_a_table_whose_shape_is_not_declared():
    model = ModelHelper()
    model.params.append(model.param_init_net.Copy(model.param_init_net.ConstantFill([], "t", shape=[3, 2]), "e"))
    model.AddGradientOperators([model.Gather(["e", "ids"], "rows")])
    optimizer.build_adagrad(model, 0.1, rowWise=True)
    assert train(model, ids=np.int32([2])).fetch("e_avg_squared_sum").tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("clipping", "measure", "want"),
    [
        (GradientClipping("by_norm"), np.linalg.norm, 0.1),
        (GradientClipping("by_norm", "l1_norm", use_parameter_norm=True), lambda grad: abs(grad).sum(), 0.15),
        (GradientClipping("by_value", clip_min=-0.5, clip_max=0.5), lambda grad: abs(grad).max(), 0.5),
    ],
)
def test_clipping_holds_on_every_step(clipping, measure, want):
    model = regression("both")
    clipping(model.net, grad_map=model.param_to_grad)
    assert measure(train(model, 2).fetch("w_grad")) == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: optimizer.build_sgd(ModelHelper(), 0.1), "has no gradients yet"),
        (lambda: optimizer.build_adam(regression(), -0.1), "take a positive rate"),
        (lambda: optimizer.build_rms_prop(regression("sparse"), 0.1), "needs dense gradients, and 'e'"),
        (lambda: optimizer.build_adam(regression(), 0.1, rowWise=True), "rowWise=True needs sparse"),
        (lambda: optimizer.AdagradOptimizer(ema_options={"ema_alpha": 0.9}), "does not support ema_options"),
        (lambda: GradientClipping("by_size"), "'by_norm' or 'by_value'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake()


@pytest.mark.usefixtures("script")
def test_a_mistyped_setting_warns():
    with pytest.warns(UnknownArgumentWarning, match="did you mean 'momentum'") as caught:
        optimizer.SgdOptimizer(momentun=0.9)
    assert caught[0].filename == __file__


@pytest.mark.usefixtures("script")
def test_another_optimizers_setting_warns():
    with pytest.warns(UnknownArgumentWarning, match="SgdOptimizer has no setting 'weight_decay'") as caught:
        optimizer.SgdOptimizer(0.1, weight_decay=1e-4, policy="cyclical", stepsize=2, decay=0.5)
    assert len(caught) == 1
