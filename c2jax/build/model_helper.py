"""A model under construction: its net, the net that initializes it, and its parameters."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from c2jax.build import reruns
from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.deploy.extraction import ExtractPredictorNet
from c2jax.build.errors import ModelError
from c2jax.build.modifiers import DEFAULT_OPTIM, OptimizerContext
from c2jax.build.net import Net
from c2jax.build.parameters import ParameterInfo, ParameterTags, as_scope, parameter_name
from c2jax.build.scopes import CurrentNameScope
from c2jax.display import svg
from c2jax.errors import listing
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import weights
from c2jax.model import Model
from c2jax.model.prediction import Predictor
from c2jax.proto.caffe2_pb2 import NetDef
from c2jax.runtime.run import run

__all__ = ["ExtractPredictorNet", "ModelHelper"]

Tags = str | Iterable[str] | None

_INIT_MARK = "/param_init_net"
"""Ends the `debug_info` of the operators of a complete net that came from the init net."""

_WITHOUT_PARAMETERS = """
    Accuracy Adadelta Adagrad Adam Add AveragedLoss Cast Checkpoint ConstantFill Copy CopyCPUToGPU CopyGPUToCPU
    DequeueBlobs EnsureCPUOutput ExpandDims Flatten FlattenToVec LabelCrossEntropy LearningRate MakeTwoClass MatMul
    NCCLAllreduce NHWC2NCHW PRelu PackSegments Print ReduceFrontSum Scale ScatterWeightedSum Sigmoid Snapshot Softmax
    SoftmaxWithLoss SortedSegmentSum SparseAdadelta SparseAdagrad SquaredL2Distance Squeeze StopGradient Summarize
    Tanh Transpose UnpackSegments WeightedSum YellowFin
"""
"""The operators that a model with `allow_not_known_ops=False` still adds directly."""


@reruns.tracked
class ModelHelper:
    """Holds `net`, `param_init_net` and the parameters that `brew` makes. `model.Op(...)` is `model.net.Op(...)`.

    With `init_params=False` the parameters get no fills, as a test model wants. With `param_model`, they are shared
    with that model. `arg_scope` gives default arguments to every `brew` helper.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: "ModelHelper | None" = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = Net(self.name)
        self.param_init_net: Net = param_model.param_init_net if param_model else Net(f"{self.name}_init")
        self.params: list[Any] = param_model.params if param_model else []
        self.param_to_grad: dict[Any, Any] = param_model.param_to_grad if param_model else {}
        self._computed_params: list[Any] = param_model._computed_params if param_model else []
        self._parameters_info: dict[Any, ParameterInfo] = param_model._parameters_info if param_model else {}
        self.weights: list[Any] = []
        self.biases: list[Any] = []
        self.init_params = init_params
        self.allow_not_known_ops = allow_not_known_ops
        self.skip_sparse_optim = skip_sparse_optim
        self.gradient_ops_added = False
        self._devices: list[int] = []
        self._arg_scope = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False, **(arg_scope or {})}

    @property
    def arg_scope(self) -> dict[str, Any]:
        return self._arg_scope

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> NetDef:
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        return self.param_init_net.Proto()

    def create_param(self, param_name: Any, shape: Sequence[int], initializer: Any, tags: Tags = None) -> Any:
        """Makes a parameter, or returns the one that has this name already. A string is scoped; a blob is not."""
        if not isinstance(param_name, str | BlobReference):
            raise TypeError(f"a parameter's name is a string or a BlobReference, not {param_name!r}")
        name = parameter_name(param_name) if isinstance(param_name, str) else str(param_name)
        if known := self._parameters_info.get(name):
            if known.shape is not None and list(known.shape) != list(shape):
                raise ModelError(
                    f"parameter {name!r} has shape {list(known.shape)} and is now wanted with {list(shape)}; "
                    "give this layer another name"
                )
            return known.blob
        info = initializer.create_param(param_name=BlobReference(name), init_net=self.param_init_net, shape=shape)
        chosen = OptimizerContext.current()
        for tag in (*_tags(tags), DEFAULT_OPTIM):
            if chosen.has_optimizer(tag):
                info.optimizer = chosen.get_optimizer(tag)
                break
        self._parameters_info[name] = info
        self.AddParameter(info.blob, tags)
        return info.blob

    def AddParameter(self, param: BlobReference, tags: Tags = None) -> None:
        """Lists a blob among the parameters."""
        _require_blob(param)
        tags = _tags(tags)
        (self._computed_params if ParameterTags.COMPUTED_PARAM in tags else self.params).append(param)
        if ParameterTags.WEIGHT in tags:
            self.weights.append(param)
        if ParameterTags.BIAS in tags:
            self.biases.append(param)

    def get_param_info(self, param: BlobReference) -> ParameterInfo | None:
        _require_blob(param)
        return self._parameters_info.get(str(param))

    def GetParams(self, namescope: str | None = None, top_scope: bool = False) -> list[Any]:
        """The trained parameters under a name scope, by default the current one."""
        return _under(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[Any]:
        """The parameters that no gradient changes, such as SpatialBN's running statistics."""
        return _under(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[Any]:
        """Everything that a saved model needs."""
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def _Validate(self) -> list[str]:
        return sorted(name for name, count in Counter(map(str, self.params)).items() if count > 1)

    def Validate(self) -> None:
        """Raises if a parameter is listed twice, which would update it twice."""
        if repeated := self._Validate():
            raise ModelError(f"model {self.name!r} lists these parameters more than once: {listing(repeated)}")

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        """Adds the backward pass, as `Net.AddGradientOperators` does, and fills `param_to_grad`."""
        if self.gradient_ops_added:
            raise ModelError(f"model {self.name!r} has its gradients already; pass all losses in one call")
        self.Validate()
        self.grad_map: dict[Any, Any] = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        for param, grad in self.param_to_grad.items():
            if str(param) not in self._parameters_info:
                self._parameters_info[str(param)] = ParameterInfo(None, param)
            self._parameters_info[str(param)].grad = grad
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[Any]) -> dict[Any, Any]:
        """The gradient of each of these parameters that has one."""
        self._require_gradients()
        return {param: self.grad_map[str(param)] for param in params if str(param) in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Any] | None = None) -> list[ParameterInfo]:
        """The records of the parameters that an optimizer should update."""
        self._require_gradients()
        grads = self.get_param_to_grad(params) if params else self.param_to_grad
        return [
            self._parameters_info[str(param)]
            for param, grad in grads.items()
            if not (self.skip_sparse_optim and isinstance(grad, GradientSlice))
        ]

    def _require_gradients(self) -> None:
        if not self.gradient_ops_added:
            raise ModelError(f"model {self.name!r} has no gradients yet; call model.AddGradientOperators([loss]) first")

    def to_model(
        self,
        workspace: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        *,
        inputs: Iterable[str] = (),
    ) -> Model:
        """The part of the net that predicts, in test mode, with the parameters in `workspace`.

        `outputs` default to what the loss compares with the labels. Without a workspace, the init net draws the
        parameters. `inputs` names blobs to feed in place of computing or filling them.
        """
        if workspace is None and self.gradient_ops_added:
            raise ModelError(
                f"model {self.name!r} does not hold its trained parameters; pass the workspace that does, "
                "or call to_model() on the result of c2jax.train"
            )
        params = [*map(str, [*self.params, *self._computed_params]), *weights(self.Proto())]
        filled = {*params, *(name for op in self.InitProto().op for name in op.output)}
        fed = [name for name in free_blobs(self.Proto()) if name not in filled]
        predictor = Predictor.of(self.Proto(), fed, params)
        return predictor.to_model(run(self.InitProto(), {}) if workspace is None else workspace, outputs, inputs)

    def RunAllOnGPU(self, *args: Any, **kwargs: Any) -> None:
        self.param_init_net.RunAllOnGPU(*args, **kwargs)
        self.net.RunAllOnGPU(*args, **kwargs)

    def GetDevices(self) -> list[int]:
        if not self._devices:
            raise ModelError(f"model {self.name!r} is not data-parallel, so it has no list of devices")
        return self._devices

    def CreateDB(self, blob_out: Any, db: str, db_type: str, **kwargs: Any) -> Any:
        """A reader of the database, opened by the init net."""
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self, unused_blob_in: Any, blob_out: Any, batch_size: int, db: str, db_type: str, **kwargs: Any
    ) -> Any:
        """Reads the next batch of the database on every run."""
        reader = self.CreateDB(f"dbreader_{db}", db, db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size, **kwargs)

    def GetCompleteNet(self) -> Net:
        """One net that initializes and then runs. `ConstructInitTrainNetfromNet` takes it apart again."""
        fills = deepcopy(self.InitProto()).op
        for op in fills:
            op.debug_info += _INIT_MARK
        complete = _with_operators(self.Proto(), [*fills, *self.Proto().op])
        complete.name = f"{self.name}_complete_net"
        return Net(complete)

    def ConstructInitTrainNetfromNet(self, net: Net) -> None:
        """Replaces both nets with the halves of a complete net."""
        whole = net.Proto()
        self.param_init_net = Net(_with_operators(whole, [op for op in whole.op if _INIT_MARK in op.debug_info]))
        self.net = Net(_with_operators(whole, [op for op in whole.op if _INIT_MARK not in op.debug_info]))

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_") or op_type == "net":
            raise AttributeError(op_type)
        if hasattr(Net, op_type):
            raise AttributeError(f"a model has no {op_type}; use model.net.{op_type}")
        add = getattr(self.net, op_type)
        if not self.allow_not_known_ops and op_type not in _WITHOUT_PARAMETERS.split():
            raise AttributeError(f"{op_type} may need parameters; use a brew helper, or model.net.{op_type}")
        return add

    def _repr_html_(self) -> str:
        return svg.net_html(self.Proto(), self.param_init_net.Proto(), [*self.params, *self._computed_params])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_WITHOUT_PARAMETERS.split()})


def _tags(tags: Tags) -> tuple[str, ...]:
    return (tags,) if isinstance(tags, str) else tuple(tags or ())


def _require_blob(param: object) -> None:
    if not isinstance(param, BlobReference):
        raise ModelError(f"a parameter is a BlobReference; wrap {param!r} in ScopedBlobReference")


def _under(namescope: str | None, params: Iterable[Any]) -> list[Any]:
    prefix = CurrentNameScope() if namescope is None else as_scope(namescope)
    return [param for param in params if str(param).startswith(prefix)]


def _with_operators(like: NetDef, ops: Sequence[Any]) -> NetDef:
    """A copy of `like` that holds these operators, and declares only the inputs and outputs that they use."""
    net = deepcopy(like)
    del net.op[:], net.external_input[:], net.external_output[:]
    net.op.extend(ops)
    seen: set[str] = set()
    for op in ops:
        net.external_input.extend(name for name in dict.fromkeys(op.input) if name not in seen)
        seen.update(op.input, op.output)
    net.external_output.extend(name for name in like.external_output if name in seen)
    return net
