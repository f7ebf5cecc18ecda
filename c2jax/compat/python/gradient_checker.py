"""`caffe2.python.gradient_checker`. Its checks of whole nets read the current workspace, and leave it as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from c2jax import check_gradients, gradients, run
from c2jax.autodiff.surrogates import with_caffe2_gradients
from c2jax.compat import current
from c2jax.ir.netdefs import net_of
from c2jax.testing.gradients import GradientChecker, getGradientForOp
from c2jax.testing.running import assert_close

__all__ = ["GradientChecker", "NetGradientChecker", "getGradientForOp"]


class NetGradientChecker:
    """Checks whole nets. What `input_values` lacks comes from the current workspace."""

    @staticmethod
    def Check(
        net: Any,
        outputs_with_grad: Sequence[Any],
        input_values: Mapping[Any, Any],
        input_to_check: Any,
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> None:
        """Assert `c2jax.check_gradients`, which works in float64 and so picks its own, finer, step."""
        outputs = [str(name) for name in outputs_with_grad]
        ws = current.snapshot() | input_values
        report = check_gradients(net, ws, outputs, [str(input_to_check)], tolerance=threshold)
        if not report.ok:
            raise AssertionError(f"{report}\n{net_of(net)}" if print_net else str(report))

    @staticmethod
    def CompareNets(
        nets: Sequence[Any],
        outputs: Sequence[Sequence[Any]],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Sequence[Any],
        input_values: Mapping[Any, Any] | None = None,
        threshold: float = 1e-07,
        print_net_images: bool = False,
    ) -> None:
        """Assert that the nets, each with its own list of `outputs`, give the same values and gradients."""
        ws, wrt = current.snapshot() | (input_values or {}), [str(name) for name in inputs_with_grads]
        results = []
        for net, names in zip(nets, outputs, strict=True):
            seeded = [str(names[i]) for i in outputs_with_grad_ids]
            after, found = run(net, ws), gradients(with_caffe2_gradients(net_of(net)), ws, seeded, wrt)
            values = {f"output {i}": after.fetch(name) for i, name in enumerate(names)}
            results.append(values | {f"the gradient of {name!r}": found[name] for name in wrt})
        for number, result in enumerate(results[1:], 1):
            for what, value in result.items():
                assert_close(value, results[0][what], threshold, threshold, f"Nets 0 and {number} differ in {what}.")
