"""Counters, and each learning rate policy against the factors that Caffe2 gives."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from tests.nets import net, op

WARMUP = {"start_warmup_multiplier": 0.2, "constant_warmup_num_iter": 2, "linear_warmup_num_iter": 2}
POLICIES = [
    ("fixed", {}, [1, 1]),
    ("exp", {"gamma": 0.5}, [1, 0.5, 0.25]),
    ("step", {"gamma": 0.5, "stepsize": 2}, [1, 1, 0.5, 0.5, 0.25]),
    ("inv", {"gamma": 1.0, "power": 2.0}, [1, 1 / 4, 1 / 9]),
    ("poly", {"max_iter": 2, "power": 2.0}, [1, 0.25, 0, 0.25]),
    ("gate", {"num_iter": 1, "multiplier_2": 3.0}, [1, 3, 3]),
    ("alter", {"active_period": 1, "inactive_period": 2}, [1, 0, 0, 1]),
    ("alter", {"active_period": 1, "inactive_period": 2, "active_first": False}, [0, 0, 1, 0]),
    ("constantWarmup", {"num_iter": 2}, [0.5, 0.5, 1]),
    ("linearWarmup", {"num_iter": 2, "start_multiplier": 0.2}, [0.2, 0.6, 1, 1]),
    ("pieceWarmup", {"n1": 1, "n2": 3, "m1": 0.1, "m2": 0.2}, [0.1, 0.2, 0.2, 0.5]),
    ("hill", {"num_iter": 2, "gamma": 1.0, "power": 1.0, "end_multiplier": 0.4}, [0, 0.5, 1, 0.5, 0.4]),
    ("slope", {"num_iter_1": 1, "num_iter_2": 3, "multiplier_1": 0.6, "multiplier_2": 0.2}, [0.6, 0.6, 0.4, 0.2, 0.2]),
    ("cyclical", {"stepsize": 2, "max_lr": 6.0, "decay": 0.5}, [1, 2, 3, 2, 1, 1.5, 2]),
    ("cosine", {"period": 2}, [0.5, 0.3, 0.495]),
    (
        "cosine",
        {"min_lr": 1.0, "max_lr": 3.0, "period": 2, "t_mult": 2.0, "lr_shrink": 0.5},
        [3, 2, 1.5, 1.353553, 1, 0.646447, 0.75],
    ),
    ("constantThenLinearWarmup", WARMUP, [0.2, 0.2, 0.2, 0.6, 1, 1]),
    ("compositeCyclical", WARMUP | {"cyclical_max_lr": 6.0, "cyclical_step_size": 2}, [0.2, 0.2, 0.2, 0.6, 1, 2, 3]),
    ("compositeCosine", WARMUP | {"cosine_period": 2}, [0.2, 0.2, 0.2, 0.6, 0.5, 0.3, 0.495]),
    (
        "composite",
        {
            "sub_policy_num_iters": (1, 1),
            "sub_policy_0_policy": "fixed",
            "sub_policy_0_lr_scale": 3.0,
            "sub_policy_1_policy": b"exp",
            "sub_policy_1_gamma": 0.5,
        },
        [3, 3, 0.25, 0.125],
    ),
]


@pytest.mark.parametrize(("policy", "arguments", "factors"), POLICIES, ids=[row[0] for row in POLICIES])
def test_policy(policy, arguments, factors):
    rate = partial(ops.learning_rate, base_lr=-2.0, policy=policy, **arguments)
    assert_allclose(jax.jit(jax.vmap(rate))(np.arange(len(factors))) / -2, factors, rtol=1e-5, atol=1e-7)


def test_a_count_beyond_float32_is_exact():
    schedule = net(op("LearningRate", "n", "lr", base_lr=1.0, policy="alter", active_period=1, inactive_period=1))
    assert [c2jax.run(schedule, {"n": np.int64([2**40 + i])}).fetch("lr") for i in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "cyclic"}, "did you mean 'cyclical'"),
        ({"policy": "zzz"}, "use one of 'fixed'"),
        ({"policy": "step"}, "stepsize must be positive"),
        ({"policy": "exp", "gamma": b"0.5"}, "'gamma' must be a number"),
        ({"policy": "alter"}, "active_period"),
        ({"policy": "composite"}, "sub_policy_num_iters"),
        ({"policy": "composite", "sub_policy_num_iters": (1,)}, "sub_policy_0_policy"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(OperatorError, match=message):
        ops.learning_rate(np.int32([0]), base_lr=1.0, **arguments)


@pytest.mark.parametrize("donate", [False, True])
def test_iter_without_an_input_counts_on(donate):
    workspace, step = c2jax.Workspace({}), net(op("Iter", "", "n"))
    for _ in range(3):
        workspace = c2jax.run(step, workspace, donate=donate)
    assert workspace.fetch("n").tolist() == [3] and workspace.fetch("n").dtype == np.int64


@pytest.mark.parametrize("donate", [False, True])
def test_a_mutex_lasts_from_run_to_run(donate):
    workspace = c2jax.run(net(op("CreateMutex", "", "lock")), {"n": np.int64([0])})
    for _ in range(2):
        workspace = c2jax.run(net(op("AtomicIter", "lock n", "n")), workspace, donate=donate)
    assert workspace.fetch("n").tolist() == [2]


def test_counters_refuse_bad_input():
    with pytest.raises(OperatorError, match="CreateMutex"):
        ops.atomic_iter(np.int32([0]), np.int32([0]))
    with pytest.raises(OperatorError, match="negative"):
        c2jax.run(net(op("Iter", "n", "n")), {"n": np.int64([-1])})
