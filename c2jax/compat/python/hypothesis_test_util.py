"""Property tests of operators: strategies for tensors and devices, and assertions. Needs Hypothesis."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hypothesis
import hypothesis.strategies as st

from c2jax import gradients, run
from c2jax.autodiff.surrogates import with_caffe2_gradients
from c2jax.compat.python import workspace
from c2jax.compat.python.test_util import TestCase
from c2jax.proto import DeviceOption, OperatorDef, caffe2_pb2
from c2jax.testing.devices import DeviceChecker
from c2jax.testing.gradients import GradientChecker
from c2jax.testing.running import assert_close, assert_inferred, feed, on_device, outputs_of, scattered
from c2jax.testing.strategies import *  # noqa: F403

cpu_do = DeviceOption()
gpu_do = cuda_do = DeviceOption(device_type=caffe2_pb2.PROTO_CUDA)
hip_do = DeviceOption(device_type=caffe2_pb2.PROTO_HIP)
_gpus = [gpu_do] if workspace.NumGpuDevices() else []
device_options = expanded_device_options = [cpu_do, *_gpus]


def device_checker_device_options() -> st.SearchStrategy:
    return st.just(device_options)


def gradient_checker_device_option() -> st.SearchStrategy:
    return st.sampled_from(device_options)


def _devices(options: list[DeviceOption]) -> dict[str, st.SearchStrategy]:
    """For `@given(**gcs)`: `gc` is one device option, and `dc` the list of all."""
    return {"gc": st.sampled_from(options) if options else st.nothing(), "dc": st.just(options)}


gcs = gcs_no_hip = _devices(device_options)
gcs_cpu_only = _devices([cpu_do])
gcs_gpu_only = gcs_cuda_only = _devices(_gpus)


def settings(*args: Any, **kwargs: Any) -> hypothesis.settings:
    """`hypothesis.settings`, without the options that Hypothesis has dropped."""
    dropped = ("min_satisfying_examples", "timeout")
    return hypothesis.settings(*args, **{name: value for name, value in kwargs.items() if name not in dropped})


# Each new shape is compiled, which takes longer than Hypothesis allows an example by default.
hypothesis.settings.register_profile("c2jax", hypothesis.settings.default, deadline=None)
hypothesis.settings.load_profile("c2jax")


@contextmanager
def temp_workspace(name: str | bytes = b"temp_ws") -> Iterator[None]:
    """Work in another workspace, which is emptied afterwards."""
    with workspace.WorkspaceGuard(name.decode() if isinstance(name, bytes) else name):
        try:
            yield
        finally:
            workspace.ResetWorkspace()


def runOpOnInput(
    device_option: DeviceOption, op: OperatorDef, inputs: Sequence[Any], input_device_options: Any = None
) -> list[Any]:
    return outputs_of(on_device(op, device_option), feed(op.input, inputs))


def runOpBenchmark(
    device_option: DeviceOption,
    op: OperatorDef,
    inputs: Sequence[Any],
    input_device_options: Any = None,
    iterations: int = 10,
) -> Any:
    """What `workspace.BenchmarkNet` gives for the operator."""
    net, ws = on_device(op, device_option), feed(op.input, inputs)
    with temp_workspace():
        for name in ws:
            workspace.FeedBlob(name, ws.fetch(name))
        workspace.CreateNet(net)
        return workspace.BenchmarkNet(net.name, 1, iterations, True)


class HypothesisTestCase(TestCase):
    """Each assertion runs an operator on `inputs` alone, and leaves the current workspace as it is."""

    def assertDeviceChecks(
        self,
        device_options: Sequence[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        input_device_options: Any = None,
        threshold: float = 0.01,
    ) -> None:
        """The outputs are the same under each device option."""
        agree = DeviceChecker(threshold, device_options).CheckSimple(op, inputs, outputs_to_check)
        self.assertTrue(agree, f"The outputs of {op.type} differ between devices.")

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        threshold: float = 0.005,
        stepsize: float = 0.05,
        input_device_options: Any = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> None:
        """The gradient of one input, whose position is `outputs_to_check`, matches finite differences."""
        agree, gradient, estimate = GradientChecker(stepsize, threshold, device_option).CheckSimple(
            op, inputs, outputs_to_check, outputs_with_grads, grad_ops, None, ensure_outputs_are_inferred
        )
        name = op.input[outputs_to_check]
        self.assertTrue(agree, f"The gradient of {name!r} is\n{gradient}\nbut finite differences give\n{estimate}")

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Sequence[Any]],
        input_device_options: Any = None,
        threshold: float = 0.0001,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Sequence[Any]] | None = None,
        atol: float | None = None,
        outputs_to_check: Sequence[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[Any]:
        """The outputs, which are returned, match `reference(*inputs)`.

        `grad_reference(cotangent, outputs, inputs)` gives each input's gradient, a pair of values and
        indices for a sparse one, or None. The cotangent is the value of the output named `output_to_grad`.
        """
        net, ws = on_device(op, device_option), feed(op.input, inputs)
        got, wanted = outputs_of(net, ws, outputs_to_check), reference(*inputs)
        self.assertIsInstance(wanted, list | tuple, "The reference must return a list or a tuple of outputs.")
        self.assertEqual(len(wanted), len(got), "The reference must return a value for each output to check.")
        for position, (output, want) in enumerate(zip(got, wanted, strict=True)):
            what = f"Checked output {position} of {op.type} differs from the reference."
            assert_close(output, want, threshold, threshold if atol is None else atol, what)
        if ensure_outputs_are_inferred:
            assert_inferred(net, ws)
        if grad_reference is not None:
            self.assertIn(output_to_grad, list(op.output), "grad_reference needs the name of an output_to_grad.")
            cotangent = run(net, ws).fetch(output_to_grad)
            references = grad_reference(cotangent, wanted, inputs)
            checked = {name: want for name, want in zip(op.input, references, strict=False) if want is not None}
            found = gradients(with_caffe2_gradients(net), ws, {str(output_to_grad): cotangent}, checked)
            for name, gradient in found.items():
                what = f"The gradient of {name!r} differs from the reference."
                want = scattered(checked[name], gradient) if isinstance(checked[name], tuple) else checked[name]
                assert_close(gradient, want, threshold, threshold, what)
        return got

    def assertValidationChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        validator: Callable[..., Any],
        input_device_options: Any = None,
        as_kwargs: bool = True,
        init_net: Any = None,
    ) -> None:
        """Call `validator` with every input and output by name, or else with `inputs` and `outputs` as lists."""
        ws = feed(op.input, inputs)
        outputs = outputs_of(on_device(op, device_option), ws if init_net is None else run(init_net, ws))
        if not as_kwargs:
            validator(inputs=inputs, outputs=outputs)
            return
        names = [*op.input, *op.output]
        self.assertEqual(len(set(names)), len(names), "An operator that works in place needs as_kwargs=False.")
        validator(**dict(zip(op.input, inputs, strict=False)), **dict(zip(op.output, outputs, strict=True)))

    def assertRunOpRaises(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_device_options: Any = None,
        exception: Any = (Exception,),
        regexp: str | None = None,
    ) -> None:
        net, ws = on_device(op, device_option), feed(op.input, inputs)
        with self.assertRaisesRegex(exception, regexp or ""):
            run(net, ws)
