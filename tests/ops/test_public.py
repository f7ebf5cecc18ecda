"""`c2jax.ops` as a Python caller sees it. docs/operators.md pins each name and signature."""

import re

import numpy as np
import pytest

from c2jax import OperatorError, ops
from c2jax.ops.registry import functions

IMAGE = np.ones((1, 2, 3, 4), np.float32)
WORDS = np.array([b"ab", "é".encode()], object)


def test_the_public_names_are_the_operators_in_snake_case():
    types = {}
    for name, operator in functions().items():
        if operator.function.__module__.startswith("c2jax.ops.") and not name.startswith("c2jax::"):
            types.setdefault(operator.function, name)  # aliases come after the first name
    assert dir(ops) == ops.__all__ == sorted(function.__name__ for function in types)
    for function, name in types.items():
        assert getattr(ops, function.__name__) is function
        assert function.__name__.replace("_", "") == name.lower()
        assert re.fullmatch(r"[a-z0-9]{2,}(_[a-z0-9]+)*_?", function.__name__)


def test_text_may_be_str():
    assert ops.string_equals(WORDS, text="é").tolist() == [False, True]
    assert ops.is_member_of(WORDS, value=["ab"]).tolist() == [True, False]
    assert ops.given_tensor_string_fill(values=["ab", "é"], shape=[2]).tolist() == WORDS.tolist()


def test_a_list_may_be_an_array():
    assert ops.reshape(IMAGE, shape=np.array([4, -1]))[0].shape == (4, 6)
    assert ops.constant_fill(shape=np.array([2, 3])).shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.channel_stats(IMAGE, order="nchw"), OperatorError, "'order' must be 'NCHW' or 'NHWC'"),
        (lambda: ops.space_to_batch(IMAGE, order="NHWC"), OperatorError, "'order' must be 'NCHW', not"),
        (lambda: ops.reduce_sum(IMAGE, axes=0), OperatorError, "'axes' must be a list"),
        (lambda: ops.squeeze(IMAGE), TypeError, "needs the argument 'dims'"),
        (lambda: ops.squeeze(IMAGE, dim=[0]), TypeError, "did you mean 'dims'"),
    ],
)
def test_a_wrong_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
