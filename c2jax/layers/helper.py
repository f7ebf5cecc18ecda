"""`LayerModelHelper`: a model as a stack of layers over schemas. It writes nets, and it is a Flax module."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from c2jax.build import reruns, schema
from c2jax.build.blobs import BlobReference, ScopedName, free_name
from c2jax.build.core.operators import CreateOperator, IsOperator, registered_operators
from c2jax.build.errors import ModelError, NoSuchOperatorError
from c2jax.build.initializers import Fill
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
from c2jax.build.optimizer.builders import get_param_device
from c2jax.build.parameters import parameter_name
from c2jax.build.regularizers import RegularizationBy
from c2jax.build.schema import Field, Scalar, Struct
from c2jax.build.scopes import DeviceScope, EmptyNameScope
from c2jax.errors import near
from c2jax.layers.base import LAYERS, ModelLayer
from c2jax.layers.functional import operator_layer
from c2jax.layers.parameters import LayerParameter, LayerPsParam, NoOptim
from c2jax.layers.records import set_request_only
from c2jax.layers.stack import LayerStack
from c2jax.proto import DeviceOption, OperatorDef

_CONSTANTS = {"ONE": 1.0, "NAN": np.nan, "ZERO": 0.0, "ZERO_RANGE": np.zeros(2, np.int32)}

Devices = Mapping[str, DeviceOption] | None


@reruns.tracked
class LayerModelHelper(LayerStack, ModelHelper):  # type: ignore[misc]  # its `to_model` needs no workspace
    """`model.FC(record, 8)` adds a layer and returns its output record, and so for every layer and operator.

    `input_feature_schema` is what a prediction reads, and `trainer_extra_schema` what only training does, such as
    labels. Both get new blobs unless `keep_blobs`. `param_seed` decides the first values of the Flax variables.
    """

    NoOptim = NoOptim

    def __init__(
        self,
        name: str,
        input_feature_schema: Field,
        trainer_extra_schema: Field | None = None,
        keep_blobs: bool = False,
        use_attribution: bool = True,
        *,
        param_seed: int = 0,
    ) -> None:
        ModelHelper.__init__(self, name)
        LayerStack.__init__(self)
        self.use_attribution, self._param_seed = use_attribution, param_seed
        self.default_optimizer: Any = None
        self.param_to_optim: dict[str, Any] = {}
        self.param_to_reg: dict[BlobReference, Any] = {}
        self.global_constants: dict[str, BlobReference] = {}
        self.global_constant_initializers: dict[BlobReference, OperatorDef] = {}
        self.ad_hoc_plot_blobs: list[BlobReference] = []
        self.ad_hoc_diagnose_blobs_and_operations: list[Any] = []
        self.seed: int | None = None
        self.sequence_seed = True
        self.breakdown_map = self.preproc_output_schema = self.transfer_learning_blob_name_mappings = None
        self.prediction: list[tuple[Any, float]] = []
        self._initialize_params = True
        self._layer_names: set[str] = set()
        self._shared: dict[str, LayerParameter] = {}
        self._post_grad_net_modifiers: list[Callable[..., None]] = []
        self._final_net_modifiers: list[Callable[..., None]] = []
        for constant, value in _CONSTANTS.items():
            self.add_global_constant(constant, value)
        features = self._record(input_feature_schema, "input_feature_schema")
        extra = Struct() if trainer_extra_schema is None else self._record(trainer_extra_schema, "trainer_extra_schema")
        self.input_feature_schema, self.trainer_extra_schema = (
            record.clone() if keep_blobs else schema.NewRecord(self.net, record) for record in (features, extra)
        )

    # Layers.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in vars(self._definition):
            return super().__getattr__(name)
        if name in LAYERS:
            return lambda *args, **kwargs: self.add_layer(LAYERS[name](self, *args, **kwargs))
        if IsOperator(name):
            return lambda *args, **kwargs: self.add_layer(operator_layer(self, name, *args, **kwargs))
        raise NoSuchOperatorError(f"There is no layer or operator {name!r}{near(name, dir(self))}.")

    def __dir__(self) -> list[str]:
        return sorted({*LayerStack.__dir__(self), *LAYERS, *registered_operators()})

    def next_layer_name(self, prefix: str) -> str:
        name = free_name(ScopedName(prefix), self._layer_names.__contains__)
        self._layer_names.add(name)
        return name

    def add_layer(self, layer: ModelLayer) -> Any:
        """Appends a layer, and returns its output record."""
        layer.require(isinstance(getattr(layer, "output_schema", None), Field), "its __init__ sets no output_schema")
        layer._reject_stray_keywords()
        layer.add_operators(self.net, self.param_init_net)
        self._append(layer)
        for param in layer.params:
            if str(param.parameter) not in self.param_to_optim:
                self.params.append(param.parameter)
                self.param_to_optim[str(param.parameter)] = param.optimizer or self.default_optimizer
            if param.regularizer:
                self.param_to_reg[param.parameter] = param.regularizer
                self._keep_state_of(partial(param.regularizer, param=param.parameter, by=RegularizationBy.ON_LOSS))
        if layer.request_only:
            set_request_only(layer.output_schema)
        return layer.output_schema

    # Parameters and constants.

    def create_param(
        self,
        param_name: Any,
        shape: Sequence[int] | None,
        initializer: Fill | tuple[str] | None,
        optimizer: Any = None,
        ps_param: LayerPsParam | None = None,
        regularizer: Any = None,
    ) -> LayerParameter:
        """A parameter, or the one that has this name already. `initializer` is a fill's type and its arguments."""
        blob = BlobReference(parameter_name(param_name) if isinstance(param_name, str) else param_name)
        fill = None
        if isinstance(initializer, str):
            raise ModelError(f"The initializer of {str(blob)!r} is a pair, such as ({initializer!r}, {{}}).")
        if initializer:
            op_type, *arguments = initializer
            keywords: dict[str, Any] = {"shape": shape, **dict(*arguments)}
            fill = CreateOperator(op_type, [], blob, **keywords)
        new = LayerParameter(blob, optimizer, fill, ps_param, regularizer, self._param_seed)
        param = self._shared.setdefault(str(blob), new)
        if param.shape != new.shape:
            raise ModelError(
                f"The shared parameter {str(blob)!r} has shape {param.shape}, and is now wanted with {new.shape}."
            )
        old, now = (each.optimizer or self.default_optimizer for each in (param, new))
        if old is not now and _settings(old) != _settings(now):
            raise ModelError(
                f"The shared parameter {str(blob)!r} is given two optimizers. Pass the same to each layer."
            )
        param.regularizer = regularizer or param.regularizer
        return param

    def get_parameter_blobs(self) -> list[BlobReference]:
        return list(self.params)

    def set_initialize_params(self, initialize_params: bool) -> None:
        """With False, init nets leave the parameters out, for a model whose weights will be loaded."""
        self._initialize_params = initialize_params

    def add_global_constant(
        self, name: str, array: Any = None, dtype: Any = None, initializer: Callable[..., OperatorDef] | None = None
    ) -> BlobReference:
        """A blob that every init net fills: with `array`, or by the operator `initializer(blob)`."""
        if name in self.global_constants:
            raise ModelError(f"The model has a constant {name!r} already. Use maybe_add_global_constant.")
        fill = _constant_fill(blob := self.net.NextBlob(name), array, dtype, initializer)
        self.global_constants[name], self.global_constant_initializers[blob] = blob, fill
        self._constants.append(LayerParameter(blob, NoOptim, fill, seed=self._param_seed))
        self.param_init_net.extend_ops([fill])
        return blob

    def maybe_add_global_constant(self, name: str, *args: Any, **kwargs: Any) -> BlobReference:
        """As `add_global_constant`, but the constant may be there already with the same value."""
        if (blob := self.global_constants.get(name)) is None:
            return self.add_global_constant(name, *args, **kwargs)
        if _constant_fill(blob, *args, **kwargs) != self.global_constant_initializers[blob]:
            raise ModelError(f"The model has a constant {name!r} already, with another value.")
        return blob

    def create_init_net(self, name: str) -> Net:
        """A net that fills the global constants."""
        net = Net(name)
        net.extend_ops(self.global_constant_initializers.values())
        return net

    def store_seed(self, seed: int, sequence_seed: bool = True) -> None:
        self.seed, self.sequence_seed = seed, sequence_seed

    def apply_seed(self, net: Net) -> None:
        if self.seed is not None:
            net.set_rand_seed(self.seed, self.sequence_seed)

    # What the model gives.

    def has_loss(self) -> bool:
        return self._loss is not None

    def add_loss(self, loss: Field, name: str = "unnamed") -> None:
        """One more loss. Training minimizes their sum."""
        if not isinstance(loss, Scalar | Struct):
            raise ModelError(f"A loss is a layer's output, a Scalar or a Struct, not a {type(loss).__name__}.")
        losses = Struct(("unnamed", self._loss)) if isinstance(self._loss, Scalar) else self._loss or Struct()
        self.loss = losses + Struct((free_name(name, losses.__contains__), loss))

    def add_output_schema(self, name: str, value: Field) -> None:
        outputs = Struct() if self._output_schema is None else self._output_schema
        if not isinstance(outputs, Struct) or name in outputs.fields:
            raise ModelError(f"The output schema has no room for {name!r}: it is {outputs!r}.")
        self.output_schema = outputs + Struct((name, value))

    def clear_output_schema(self) -> None:
        self._output_schema = None

    def add_trainer_extra_schema(self, trainer_extra_schema: Field) -> None:
        self.trainer_extra_schema += schema.NewRecord(self.net, trainer_extra_schema)

    def add_prediction(self, prediction: Any, weight: float = 1.0) -> None:
        self.prediction.append((prediction, weight))

    def add_metric_field(self, name: str, value: Field) -> None:
        """An output of the train and eval nets only."""
        if name in self.metrics_schema:
            raise ModelError(f"The model has a metric {name!r} already.")
        self.metrics_schema += Struct((name, value))

    def filter_metrics_schema(self, white_set: Collection[str]) -> None:
        metrics = self.metrics_schema
        self.metrics_schema = Struct(*((name, metrics[name]) for name in metrics.field_names() if name in white_set))

    def add_ad_hoc_plot_blob(self, blob: Any, dtype: Any = None) -> None:
        self.add_metric_field(str(blob), Scalar(dtype or (np.float64, (1,)), BlobReference(blob)))
        self.ad_hoc_plot_blobs.append(blob)

    # The steps from a forward net to a train net.

    def apply_regularizers_on_loss(self, train_net: Net, train_init_net: Net, blob_to_device: Devices = None) -> None:
        """Adds the penalties to the net, and to `loss` if they are not there from an earlier net."""
        for penalty in self._penalties(train_net, train_init_net):
            if not (self.has_loss() and penalty in self.loss.field_blobs()):
                self.add_loss(Scalar(blob=penalty), str(penalty))

    def _penalties(self, net: Net, init_net: Net) -> list[BlobReference]:
        with EmptyNameScope():
            added = [each(net, init_net, param, by=RegularizationBy.ON_LOSS) for param, each in self._regularized(net)]
        return [penalty for penalty in added if penalty is not None]

    def _regularized(self, net: Net) -> list[tuple[BlobReference, Any]]:
        return [(param, regularizer) for param, regularizer in self.param_to_reg.items() if net.UsesBlob(param)]

    def apply_optimizers(
        self, train_net: Net, train_init_net: Net, grad_map: Mapping[Any, Any], blob_to_device: Devices = None
    ) -> None:
        for name, own in self.param_to_optim.items():
            if (grad := grad_map.get(name)) is not None:
                if not (optimizer := own or self.default_optimizer):
                    raise ModelError(
                        f"Parameter {name!r} has no optimizer. Set model.default_optimizer, or give its layer one."
                    )
                with _beside(name, grad, blob_to_device):
                    optimizer(train_net, train_init_net, BlobReference(name), grad)

    def apply_regularizers_after_optimizer(
        self, train_net: Net, train_init_net: Net, grad_map: Mapping[Any, Any], blob_to_device: Devices = None
    ) -> None:
        for param, regularizer in self._regularized(train_net):
            with _beside(param, grad := grad_map.get(str(param)), blob_to_device):
                regularizer(train_net, train_init_net, param, grad=grad, by=RegularizationBy.AFTER_OPTIMIZER)

    def add_post_grad_net_modifiers(self, modifier: Callable[..., None]) -> None:
        """A `NetModifier`, such as `GradientClipping`, to apply between the gradients and the updates."""
        self._post_grad_net_modifiers.append(modifier)

    def add_final_net_modifiers(self, modifier: Callable[..., None]) -> None:
        self._final_net_modifiers.append(modifier)

    def apply_post_grad_net_modifiers(
        self, trainer_net: Net, trainer_init_net: Net, grad_map: Mapping[Any, Any], **options: Any
    ) -> None:
        of_params = {param: grad_map[param] for param in self.params if param in grad_map}
        _modify(self._post_grad_net_modifiers, trainer_net, trainer_init_net, of_params, **options)

    def apply_final_net_modifiers(
        self, trainer_net: Net, trainer_init_net: Net, grad_map: Mapping[Any, Any], **options: Any
    ) -> None:
        _modify(self._final_net_modifiers, trainer_net, trainer_init_net, grad_map, **options)


def _modify(modifiers: Iterable[Callable[..., None]], *args: Any, **options: Any) -> None:
    for modifier in modifiers:
        modifier(*args, **options)


def _beside(param: Any, grad: Any, devices: Devices) -> AbstractContextManager[None]:
    return DeviceScope(get_param_device(param, grad, devices, DeviceOption())) if devices else nullcontext()


def _settings(optimizer: Any) -> Any:
    return type(optimizer), getattr(optimizer, "attributes", optimizer)


def _constant_fill(
    blob: BlobReference, array: Any = None, dtype: Any = None, initializer: Callable[..., OperatorDef] | None = None
) -> OperatorDef:
    if (array is None) == (initializer is None):
        raise ModelError(f"The constant {str(blob)!r} needs an array or an initializer, and not both.")
    if initializer:
        return initializer(blob)
    net = Net("constant")
    net.Const(array, blob, dtype)
    return net.Proto().op[0]
