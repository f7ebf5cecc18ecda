import jax
import numpy as np

from c2jax import Model
from c2jax.model import program_for
from tests.backends.cpu.kernels.compare import needs_kernels, noise
from tests.nets import compilations, net, op

pytestmark = needs_kernels

NET = net(
    op("Conv", "x wide wide_b", "a", kernel=1),
    op("Conv", "a depthwise depthwise_b", "b", kernel=3, pad=1, group=21),
    op("AffineChannel", "b scale shift", "c"),  # with `scale` fed, it is fused and not folded
    op("Conv", "c narrow", "d", kernel=3, stride=2),
    op("Conv", "x wide wide_b", "e", kernel=1, stride=2),
    op("FC", "e dense wide_b", "f"),
    op("Relu", "f", "f"),
    outputs="d e f",
)
SHAPES = {"wide": (21, 3, 1, 1), "depthwise": (21, 1, 3, 3), "narrow": (5, 21, 3, 3), "dense": (21, 21 * 5 * 4)}
SHAPES |= dict.fromkeys(["wide_b", "depthwise_b", "shift"], (21,))
INPUTS = {"x": noise(0, 2, 3, 9, 8), "scale": noise(1, 21)}


def weights(seed):
    return {name: noise(seed + i, *shape) / 4 for i, (name, shape) in enumerate(SHAPES.items())}


def assert_close(got, want):
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), got, want)


def test_small_weights_are_one_argument():
    program, _ = program_for(Model(NET, weights(0)), INPUTS, None)
    (stage,) = program.stages
    assert len(stage.segment.traced) == len(["x", "scale", "shift", "the others"])


def test_joined_weights_give_the_same_answers_and_gradients():
    def answers(model):
        gradients = jax.grad(lambda inputs: sum((y**2).mean() for y in model(inputs).values()))
        return model(INPUTS), model(INPUTS), jax.jit(model)(INPUTS), jax.jit(gradients)(INPUTS)

    assert_close(answers(Model(NET, weights(0))), answers(Model(NET, weights(0), tune=False)))


def test_other_weights_need_no_new_program():
    expected = Model(NET, weights(9), tune=False)(INPUTS)
    (model := Model(NET, weights(0)))(INPUTS)
    with compilations() as compiled:
        found = model.with_params(weights(9))(INPUTS)
    assert not compiled
    assert_close(found, expected)


def test_equal_layers_share_their_code_under_an_eager_gradient():
    def compiles(layers):
        ops = [op("Conv", f"x{i} w{i}", f"x{i + 1}", kernel=1) for i in range(layers)]
        model = Model(net(*ops, outputs=f"x{layers}"), {f"w{i}": noise(i, 7, 7, 1, 1) for i in range(layers)})
        with compilations() as compiled:
            jax.grad(lambda x: model(x).sum())(noise(0, 1, 7, 3, 3))
        return len(compiled)

    compiles(2)
    assert compiles(8) < 8
