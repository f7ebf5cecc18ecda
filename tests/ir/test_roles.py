import numpy as np

from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import real_inputs, weights
from tests.nets import net, op


def test_weights_are_found_through_what_prepares_them():
    prepared = net(op("Transpose", "w", "w"), op("FC", "x w b", "y"), op("Add", "y b", "y"))
    assert weights(prepared) == {"w"}


def test_unknown_and_malformed_operators_are_tolerated():
    broken = net(op("Unheard", "x", "x"), op("Conv", "x w", "y", kernel="three"), op("FC", "y", "z"))
    assert weights(broken) == {"w"}
    assert real_inputs(broken, dict.fromkeys(["x", "w"], np.ones(3))) == ["x"]


def test_the_summand_of_a_fused_convolution_is_no_bias():
    fused = net(op("ConvFusion", "x w s", "y", fusion_type=2), op("ConvFusion", "y w b", "z", fusion_type=1))
    assert weights(fused) == {"w", "b"}
    assert real_inputs(fused, dict.fromkeys(["w", "b"], np.ones(3))) == ["x", "s"]


def test_what_only_a_branch_reads_is_an_input():
    branching = net(op("Relu", "x", "h"), op("If", "flag"))
    branching.op[1].arg.add(name="then_net", n=net(op("Add", "h z", "y")))
    assert free_blobs(branching) == real_inputs(branching, {}) == ["x", "flag", "z"]
