"""`ModelLayer`, from which every layer descends, and the table of layers."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.core.arguments import argument_hint, reject_unknown
from c2jax.build.errors import ModelError
from c2jax.build.initializers import Fill
from c2jax.build.net import Net
from c2jax.build.schema import Field, Scalar
from c2jax.build.scopes import NameScope
from c2jax.errors import brief, listing, near
from c2jax.features.reading import read_batch
from c2jax.layers.calling import Call, Calls, filled
from c2jax.layers.module import NetModule
from c2jax.layers.parameters import LayerParameter, LayerPsParam, NoOptim, Variables
from c2jax.layers.records import is_id_list, is_request_only_scalar, layout_of, subject
from c2jax.layers.tags import EXCLUDED_BY, InstantiationContext, as_tags, current_tags
from c2jax.proto import TensorProto

LAYERS: dict[str, type["ModelLayer"]] = {}

_WRITERS = {
    InstantiationContext.TRAINING: "add_train_ops",
    InstantiationContext.EVAL: "add_eval_ops",
    InstantiationContext.PREDICTION: "add_ops",
    InstantiationContext.ACCUMULATE_PRED: "add_ops_to_accumulate_pred",
}


class LayerError(ModelError):
    """A layer is given a field or an argument that it cannot work with."""


class ModelLayer(NetModule):
    """A layer. Its `__init__` makes its parameters and sets `output_schema`, and `add_ops` states its mathematics.

    A subclass is `model.ItsName(...)` on every `LayerModelHelper`. Calling a layer on arrays traces its operators.
    """

    own_tags: ClassVar[Sequence[str]] = ()
    """Tags that every layer of this class has."""
    output_schema: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.__name__.startswith("_"):
            register_layer(cls.__name__, cls)

    def __init__(
        self,
        model: Any,
        prefix: str,
        input_record: Any,
        predict_input_record_fields: Sequence[str] | str | None = None,
        tags: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.model, self.name, self.kwargs = model, model.next_layer_name(prefix), kwargs
        self.input_record: Any = schema.as_record(input_record)
        self.tags = as_tags(tags) | current_tags() | set(self.own_tags)
        self.params: list[LayerParameter] = []
        self.variables = Variables(self.params)
        self._predict_fields = predict_input_record_fields
        self._exported: list[tuple[BlobReference, BlobReference]] = []
        self._calls = Calls()
        for column in (columns := self.input_record.all_scalars()):
            self.require(isinstance(column._blob, BlobReference), "has no blob; use the model's own records", column)
        self.request_only = bool(columns) and all(map(is_request_only_scalar, columns))

    @brief
    def __call__(self, record: Any, *, key: jax.Array | None = None, rngs: Any = None) -> Any:
        """The output for an array, a record of arrays or a dictionary of them. Random layers need `key` or `rngs`."""
        call = self._call()
        batch = read_batch(self._title, layout_of(self.input_record), record, call.reads - self.model._fixed, (), False)
        blobs = call(batch, self.variables, rngs if key is None else key, shown=self._is_tabulated)
        return filled(self.output_schema, blobs)

    def _call(self) -> Call:
        if self._context not in self._calls:
            self._write(net := Net(self.name), self._context)
            params = [*self.model._constants, *self.params]
            self._calls[self._context] = Call.of(net, [self.input_record], params, self.output_schema.field_blobs())
        return self._calls[self._context]

    def _before_tabulate(self) -> None:
        if EXCLUDED_BY[self._context] not in self.tags:
            self._call()

    # What a subclass writes.

    def add_ops(self, net: Net) -> None:
        """The operators that predict. The other nets get the same ones unless their methods are overridden."""
        raise NotImplementedError(f"{self.get_type()} must define add_ops(self, net).")

    def add_eval_ops(self, net: Net) -> None:
        self.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        self.add_eval_ops(net)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        self.add_eval_ops(net)

    # What a subclass writes it with.

    def require(self, holds: Any, problem: str, field: Field | None = None) -> None:
        """Raises an error that names this layer, and the path of `field`, unless `holds` is true."""
        if not holds:
            raise LayerError(f"{self._title}: {'' if field is None else subject(field) + ' '}{problem}.")

    def input_field(self, path: str = "", kind: type[Field] = Field) -> Any:
        """The input record, or one of its fields, which must be a `kind`."""
        field = self.input_record
        if path:
            names = list(self.input_field(kind=schema.Struct).fields)
            self.require(path in field, f"lacks the field {path!r}{near(path, names)}; it has {listing(names)}", field)
            field = field[path]
        self.require(isinstance(field, kind), f"must be a {kind.__name__}, not a {type(field).__name__}", field)
        return field

    def input_floats(self, path: str = "", rank: int | None = None) -> Scalar:
        """A column of floats whose rows have a known shape, with `rank` axes or else with any but none."""
        field = self.input_field(path, Scalar)
        base, shape = field.dtype.base, field.dtype.shape
        self.require(base.kind != "V", "has no known type; give it one with set_type((np.float32, shape))", field)
        self.require(base.kind == "f", f"must hold floats, not {base}", field)
        fits = bool(shape) if rank is None else len(shape) == rank
        self.require(fits, f"has rows of shape {shape}, but they must have {rank or 'one or more'} axes", field)
        return field

    def input_ids(self, path: str = "") -> Any:
        """An `IdList` or an `IdScoreList`."""
        field = self.input_field(path, schema.List)
        ids = field.all_scalars()[1:2]
        self.require(is_id_list(field) and ids[0].dtype.base.kind in "iu", "must list integer ids", field)
        return field

    def input_scalars(self) -> list[Scalar]:
        """The fields of a struct of one or more columns."""
        names = self.input_field(kind=schema.Struct).fields
        self.require(names, "has no fields", self.input_record)
        return [self.input_field(name, Scalar) for name in names]

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int] | None,
        initializer: Fill | tuple[str] | None,
        optimizer: Any = None,
        ps_param: LayerPsParam | None = None,
        regularizer: Any = None,
    ) -> BlobReference:
        """The blob of a new or shared parameter. Its value for Flax is `self.variables[blob]`."""
        with NameScope(self.name, reset=True):
            self.params.append(
                self.model.create_param(param_name, shape, initializer, optimizer, ps_param, regularizer)
            )
        return self.params[-1].parameter

    def get_next_blob_reference(self, name: str) -> BlobReference:
        with NameScope(self.name, reset=True):
            return self.model.net.NextScopedBlob(name)

    def new_output(self, dtype: Any = np.float32, name: str = "output") -> Scalar:
        return Scalar(dtype, self.get_next_blob_reference(name))

    def _counter(self, name: str, mutex: str) -> list[BlobReference]:
        """The inputs of an AtomicIter."""
        zero = ("ConstantFill", {"value": 0, "dtype": TensorProto.INT64})
        return [self.create_param(mutex, None, ("CreateMutex",), NoOptim), self.create_param(name, [1], zero, NoOptim)]

    def _keywords(self) -> set[str]:
        """The options that the constructors of this layer and of its bases name."""
        constructors = [vars(base)["__init__"] for base in type(self).__mro__ if "__init__" in vars(base)]
        names = {name for each in constructors for name in inspect.signature(each).parameters}
        return names - {"self", "model", "prefix", "input_record", "args", "kwargs"}

    def _passes_on(self, keyword: str) -> bool:
        """Whether a keyword that the layer's constructors do not name is of use to something that it calls."""
        return False

    # What the model calls.

    def _reject_stray_keywords(self) -> None:
        """Caffe2's layers take any keyword. A user's layer may read `self.kwargs`, so there only a near miss counts."""
        built_in = type(self).__module__.startswith("c2jax.layers.")
        for name in self.kwargs:
            if not self._passes_on(name) and ((hint := argument_hint(name, self._keywords())) or built_in):
                reject_unknown(f"{self._title} has no argument {name!r}{hint}.")

    def add_operators(
        self, net: Net, init_net: Net | None = None, context: str = InstantiationContext.TRAINING
    ) -> None:
        """Adds the operators for `context` to `net`, and the parameters' fills to `init_net`."""
        self.require(context in _WRITERS, f"the context is one of {listing(_WRITERS)}, not {context!r}")
        if init_net is not None:
            self.add_init_params(init_net)
        self._write(net, context)

    def _write(self, net: Net, context: str) -> None:
        with NameScope(self.name, reset=True):
            getattr(self, _WRITERS[context])(net)
        if context in (InstantiationContext.TRAINING, InstantiationContext.EVAL):
            self.add_param_copy_operators(net)

    def add_init_params(self, init_net: Net) -> None:
        for param in self.params if self.model._initialize_params else ():
            if param.initializer and not init_net.BlobIsDefined(param.parameter):
                init_net.extend_ops([param.initializer])

    def add_param_copy_operators(self, net: Net) -> None:
        for param, copy in self._exported:
            net.Copy(param, copy)

    def export_output_for_metrics(self) -> None:
        self.model.add_metric_field(self.name, self.output_schema)

    def export_params_for_metrics(self) -> None:
        for param in self.params:
            self._exported.append((param.parameter, copy := param.parameter + "_copy"))
            self.model.add_metric_field(str(param.parameter), Scalar(blob=copy))

    def runs_in(self, context: str) -> bool:
        return EXCLUDED_BY[context] not in self.tags

    def get_type(self) -> str:
        return type(self).__name__

    def get_parameters(self) -> list[LayerParameter]:
        return self.params

    def get_memory_usage(self) -> int:
        """The bytes of its embedding table, if it has one."""
        return 0

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        return []

    def get_accessed_features(self) -> Mapping[str, Any]:
        return {}

    @property
    def predict_input_record(self) -> Field:
        fields = self._predict_fields
        return self.input_record[[fields] if isinstance(fields, str) else list(fields)] if fields else self.input_record

    @property
    def predict_output_schema(self) -> Field:
        return self.output_schema

    @property
    def _title(self) -> str:
        return f"Layer {self.name!r} ({type(self).__name__})"


def register_layer(name: str, layer: type[ModelLayer]) -> None:
    """Makes `model.<name>(...)` add this layer. A later layer of the same name takes its place."""
    LAYERS[name] = layer


def layer_exists(name: str) -> bool:
    return name in LAYERS


def get_layer_class(name: str) -> type[ModelLayer]:
    if name not in LAYERS:
        raise LayerError(f"There is no layer {name!r}{near(name, LAYERS)}.")
    return LAYERS[name]


def create_layer(layer_name: str, *args: Any, **kwargs: Any) -> Any:
    return get_layer_class(layer_name)(*args, **kwargs)
