"""Checks one operator's gradient against finite differences, as Caffe2's tests do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.autodiff.gradients import gradients
from c2jax.autodiff.surrogates import with_caffe2_gradients
from c2jax.build.backward import GradientRegistry, GradientSlice
from c2jax.proto import DeviceOption, NetDef, OperatorDef
from c2jax.runtime.run import run
from c2jax.testing.running import assert_inferred, feed, on_device, outputs_of, scattered
from c2jax.workspace import Workspace


def getGradientForOp(op: OperatorDef) -> tuple[list[OperatorDef], list[Any]]:
    """The gradient operators, which read `OUTPUT_grad`, and the name of each input's gradient."""
    return GradientRegistry.GetGradientForOp(op, [f"{name}_grad" for name in op.output])


class GradientChecker:
    """Checks one operator, entry by entry. The loss is half the sum of the squares of the chosen outputs."""

    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: Any = None,
    ) -> None:
        self._stepsize, self._threshold, self._device_option = stepsize, threshold, device_option

    def GetLossAndGrad(
        self,
        op: OperatorDef,
        grad_ops: Sequence[OperatorDef],
        inputs: Sequence[Any],
        input_names: Sequence[Any],
        input_to_check: int,
        grad_name: Any,
        outputs_with_grads: Sequence[int],
    ) -> tuple[float, np.ndarray]:
        """The loss, and the gradient that `grad_ops` leave in `grad_name`. A sparse one is made dense."""
        after = run(on_device(op, self._device_option), feed(input_names, inputs))
        outputs = {op.output[i]: after.fetch(op.output[i]) for i in outputs_with_grads}
        unused = {name: np.zeros_like(after.fetch(name)) for name in op.output if name not in outputs}
        after = run(NetDef(op=grad_ops), after | {f"{name}_grad": y for name, y in (unused | outputs).items()})
        if not isinstance(grad_name, GradientSlice):
            return _loss(list(outputs.values())), after.fetch(grad_name)
        dense = scattered((after.fetch(grad_name.values), after.fetch(grad_name.indices)), inputs[input_to_check])
        return _loss(list(outputs.values())), dense

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        input_device_options: Any = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, np.ndarray, np.ndarray]:
        """Whether the two agree, the gradient, and its estimate. `grad_ops` must write `INPUT_grad`."""
        net, ws, name = on_device(op, self._device_option), feed(op.input, inputs), op.input[input_to_check]
        if ensure_outputs_are_inferred:
            assert_inferred(net, ws)
        if grad_ops is None:
            names = [op.output[i] for i in outputs_with_grads]
            cotangents = dict(zip(names, outputs_of(net, ws, outputs_with_grads), strict=True))
            gradient = np.array(gradients(with_caffe2_gradients(net), ws, cotangents, [name])[name])
        else:
            _, gradient = self.GetLossAndGrad(
                op, grad_ops, inputs, op.input, input_to_check, f"{name}_grad", outputs_with_grads
            )
        estimate = self._estimate(net, ws, name, outputs_with_grads)
        same_shape = gradient.shape == estimate.shape
        return same_shape and np.allclose(gradient, estimate, self._threshold, self._threshold), gradient, estimate

    def _estimate(self, net: NetDef, ws: Workspace, name: str, outputs: Sequence[int]) -> np.ndarray:
        x = ws.fetch(name)

        def loss(entry: tuple[int, ...], step: float) -> float:
            moved = x.copy()
            moved[entry] += step
            return _loss(outputs_of(net, ws | {name: moved}, outputs))

        rises = [loss(entry, self._stepsize) - loss(entry, -self._stepsize) for entry in np.ndindex(x.shape)]
        return (np.reshape(rises, x.shape) / (2 * self._stepsize)).astype(x.dtype)


def _loss(outputs: Sequence[np.ndarray]) -> float:
    return float(sum(np.square(y, dtype=np.float64).sum() for y in outputs) / 2)
