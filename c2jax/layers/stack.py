"""The half of `LayerModelHelper` that Flax sees: its layers, their variables, and calls on arrays."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from c2jax.build import reruns
from c2jax.build.blobs import BlobReference
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.schema import Field, Struct
from c2jax.errors import BlobError, MissingBlobError, brief, listing
from c2jax.features.layout import Layout
from c2jax.features.reading import Batch, read_batch
from c2jax.ir.analysis import streams
from c2jax.layers.base import LayerError, ModelLayer
from c2jax.layers.calling import Call, Calls, filled, values_of
from c2jax.layers.module import NetModule
from c2jax.layers.parameters import LayerParameter, NoOptim, Variables, as_variable_value
from c2jax.layers.preparing import prepared
from c2jax.layers.records import layout_of
from c2jax.layers.serving import names_in, with_names
from c2jax.layers.tags import EXCLUDED_BY, InstantiationContext, Tags
from c2jax.model import Model
from c2jax.model.prediction import Predictor
from c2jax.values import Value, describe
from c2jax.workspace import Workspace


@reruns.tracked
class LayerStack(NetModule):
    name: str
    named_layers: dict[str, ModelLayer]
    input_feature_schema: Any
    trainer_extra_schema: Any

    def __init__(self) -> None:
        self.named_layers = nnx.data(OrderedDict())  # JAX sorts a dict, and an nnx.Dict breaks on a layer named "items"
        self.metrics_schema = Struct()
        self._order: tuple[str, ...] = ()
        self._constants: list[LayerParameter] = []
        self._state: list[LayerParameter] = []  # that of the regularizers
        self._variables = Variables(self._state)
        self._output_schema: Any = None
        self._loss: Any = None
        self._calls = Calls()

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            self._revise()
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may hold the layers in a plain dict."""
        layers = OrderedDict((name, state["named_layers"][name]) for name in state["_definition"]._order)
        super().__setstate__(state | {"named_layers": layers})

    def _append(self, layer: ModelLayer) -> None:
        layer.deterministic = self.deterministic
        self.named_layers[layer.name] = layer
        self._order, self._calls = (*self._order, layer.name), Calls()

    def _keep_state_of(self, write: Callable[[Net, Net], Any]) -> None:
        """Gives a variable to each blob that `write(net, init_net)` fills."""
        write(Net("scratch"), init := Net("scratch"))
        for fill in init.Proto().op:
            if all(param.parameter != fill.output[0] for param in self._state):
                self._state.append(LayerParameter(BlobReference(fill.output[0]), NoOptim, fill))

    def _penalties(self, net: Net, init_net: Net) -> list[BlobReference]:
        raise NotImplementedError

    @property
    def layers(self) -> list[Any]:
        return [self.named_layers[name] for name in self._order]

    @property
    def variables(self) -> dict[str, nnx.Variable]:
        """Every Flax variable, by the name of its blob."""
        owners = [*(layer.variables for layer in self.layers), self._variables]
        return {name: variable for owner in owners for name, variable in owner.items()}

    @property
    def output_schema(self) -> Any:
        """What the model predicts."""
        if self._output_schema is None:
            raise ModelError(f"Model {self.name!r} has no outputs. Set model.output_schema.")
        return self._output_schema

    @output_schema.setter
    def output_schema(self, record: Field) -> None:
        self._output_schema = self._record(record, "output_schema")

    @property
    def loss(self) -> Any:
        """The record of losses. Training minimizes the sum of its columns."""
        if self._loss is None:
            raise ModelError(f"Model {self.name!r} has no loss. Call model.add_loss.")
        return self._loss

    @loss.setter
    def loss(self, record: Field) -> None:
        self._loss = self._record(record, "loss")

    def _record(self, record: Any, what: str) -> Field:
        if not isinstance(record, Field):
            raise ModelError(f"The {what} of model {self.name!r} is a schema's Field, not a {type(record).__name__}.")
        return record

    @property
    def _inputs(self) -> Field:
        return joined(self.input_feature_schema, self.trainer_extra_schema, "input")

    @property
    def _layout(self) -> Layout:
        if self._calls.get("layout", [None])[0] is not self._definition:
            self._calls["layout"] = self._definition, layout_of(self._inputs)
        return self._calls["layout"][1]

    @property
    def _fixed(self) -> set[str]:
        return {str(constant.parameter) for constant in self._constants}

    @property
    def _params(self) -> list[LayerParameter]:
        return [*self._constants, *(param for layer in self.layers for param in layer.params), *self._state]

    def _write(
        self, net: Net, context: str, init_net: Net | None = None, tags: Collection[str] | None = None
    ) -> list[ModelLayer]:
        """Adds the layers that belong in `context`, and if there are `tags`, only those that have one."""
        chosen = [each for each in self.layers if each.runs_in(context) and (tags is None or each.tags & set(tags))]
        for layer in chosen:
            layer.add_operators(net, init_net, context)
        return chosen

    def _call(self, context: str, record: Field, penalize: bool = False) -> Call:
        """For the record's blobs, and with `penalize` for the regularizers' penalties."""
        key = (context, penalize, *map(str, record.field_blobs()))
        if key not in self._calls:
            net = Net(self.name)
            records = [layer.input_record for layer in self._write(net, context)]
            wanted = [*record.field_blobs(), *(self._penalties(net, Net("scratch")) if penalize else ())]
            net.Proto().name = self.name  # as errors show it
            self._calls[key] = Call.of(net, records, self._params, wanted)
        return self._calls[key]

    def _objective(self) -> Call:
        return self._call(self._context, self.loss, penalize=True)

    @property
    def _predictions(self) -> Field:
        absent = [each for each in self.layers if Tags.EXCLUDE_FROM_PREDICTION in each.tags]
        lacking = {blob for each in absent for blob in each.output_schema.field_blobs()}
        return only(self.output_schema, lambda blob: blob not in lacking)

    def _usual_calls(self) -> list[Call]:
        """All that ask for no other records than the model's own, in either mode."""
        calls, records = [], [(self._output_schema, False), (self.metrics_schema, False), (self._loss, True)]
        asked = [] if self._output_schema is None else [(InstantiationContext.PREDICTION, self._predictions, False)]
        for context in InstantiationContext.TRAINING, InstantiationContext.EVAL:
            asked += [(context, record, penalize) for record, penalize in records if record is not None]
        for each in asked:
            with suppress(LayerError):  # a model need not have all three nets
                calls.append(self._call(*each))
        return calls

    def _read(self, batch: Any, needed: Collection[str], optional: Collection[str] = ()) -> Batch:
        return read_batch(f"Model {self.name!r}", self._layout, batch, needed, optional)

    def _run(self, call: Call, batch: Any, rngs: Any) -> dict[str, Value]:
        given = self._read(batch, call.reads)
        if self._is_tabulated:
            jax.eval_shape(partial(self._call_each_layer, call), given.blobs)
        return call(given, self.variables, rngs)

    def _call_each_layer(self, call: Call, blobs: dict[str, Value]) -> None:
        """`nnx.tabulate` lists the modules that are called, and a model's net does its layers' work without that."""
        made = {var.name for node in call.graph.nodes for var in node.outputs}
        blobs = values_of(self._constants, {}) | blobs
        for layer in self.layers:
            inputs, outputs = (list(map(str, each.field_blobs())) for each in (layer.input_record, layer.output_schema))
            if not made.isdisjoint(outputs) and EXCLUDED_BY[self._context] not in layer.tags:
                columns = {
                    path: blobs.get(name) for path, name in zip(layer.input_record.field_names(), inputs, strict=True)
                }
                result = layer(
                    columns.get("", columns), **({"key": jax.random.key(0)} if streams(layer._call().graph) else {})
                )
                blobs |= zip(outputs, jax.tree.leaves(result), strict=True)

    def _before_tabulate(self) -> None:
        self._usual_calls()

    @brief
    def __call__(
        self, batch: Any, *, outputs: Field | None = None, key: jax.Array | None = None, rngs: Any = None
    ) -> Any:
        """`output_schema`, or any record of `outputs`, as the train net computes it, or after `eval()` the eval net.

        `batch` is a dictionary, a table or a record of arrays, and may lack the fields that are not needed. Layers
        that draw random numbers need a PRNG `key`, or take one from the `nnx.Rngs` in `rngs`.
        """
        outputs = self.output_schema if outputs is None else outputs
        return filled(outputs, self._run(self._call(self._context, outputs), batch, rngs if key is None else key))

    @brief
    def predict(self, batch: Any, *, key: jax.Array | None = None, rngs: Any = None) -> Any:
        """What the predict net gives, in either mode."""
        call = self._call(InstantiationContext.PREDICTION, outputs := self._predictions)
        return filled(outputs, self._run(call, batch, rngs if key is None else key))

    @brief
    def objective(self, batch: Any, *, key: jax.Array | None = None, rngs: Any = None) -> jax.Array:
        """The number that the train net minimizes: all the losses, and the regularizers' penalties."""
        return total(self._run(self._objective(), batch, rngs if key is None else key))

    @brief
    def prepare(self, batch: Any, *, pad: bool = True) -> Any:
        """The batch for `jit`: nested dictionaries of JAX arrays, which keep their 64 bits.

        Lists are padded to a few sizes, unless that would show in the model's outputs, losses or metrics.
        """
        layout = self._layout
        if self._calls.get("padding", [None])[0] is not self._definition:
            calls = self._usual_calls()
            exact = {name for call in calls for name in call.unpaddable(layout.ragged)}
            self._calls["padding"] = self._definition, {name for call in calls for name in call.reads}, exact, {}
        _, read, exact, buckets = self._calls["padding"]
        blobs = self._read(batch, (), [column.blob for column in layout]).blobs
        text = {name for name, x in blobs.items() if x.dtype.kind in "OSUT"} - read  # which jit would refuse
        blobs = {name: x for name, x in blobs.items() if name not in text}
        return prepared(layout, blobs, exact if pad else layout.ragged, buckets)

    @brief
    def to_blobs(self, batch: Any) -> dict[str, Value]:
        """The batch by the names of the nets' inputs, checked against the schemas. Labels and such may be absent."""
        features, extra = (each.field_blobs() for each in (self.input_feature_schema, self.trainer_extra_schema))
        if (given := self._read(batch, features, extra)).padded:
            raise BlobError("Nets take no padded batch inside jit. Pass pad=False to `prepare`.")
        return given.blobs

    @brief
    def to_model(self) -> Model:
        """The predict net with the variables as they are now. Its outputs have the names of `output_schema`."""
        return self._predictor().to_model(self.to_workspace())

    def _tensors_in(self, record: Field) -> dict[str, str]:
        """Its blobs by name, less any index or mutex that a layer shows beside its results."""
        objects = {str(param.parameter) for param in self._params if param.shape is None and param.optimizer is NoOptim}
        objects -= self._fixed
        return {name: blob for name, blob in names_in(record).items() if blob not in objects}

    def _predictor(self) -> Predictor:
        self._write(net := Net(self.name), InstantiationContext.PREDICTION)
        named = with_names(net.Proto(), outputs := self._tensors_in(self._predictions))
        named.name = self.name
        self._layout.store_in(named)
        return Predictor.of(named, inputs=[column.blob for column in self._layout], outputs=outputs)

    def to_workspace(self) -> Workspace:
        """The values of the variables and constants, for the nets to run on."""
        return Workspace(values_of([param for param in self._params if param.initializer], self.variables))

    def load_workspace(self, workspace: Mapping[str, Any]) -> None:
        """Sets every variable to a copy of its blob."""
        variables = self.variables
        if missing := [name for name in variables if name not in workspace and name not in self._variables]:
            raise MissingBlobError(f"The workspace lacks {listing(missing)}. Run the model's init net on it first.")
        copies = Workspace({name: workspace[name] for name in variables if name in workspace})
        values = {name: as_variable_value(name, value) for name, value in copies.items()}
        for name, value in values.items():
            old = variables[name].get_value()
            if isinstance(variables[name], nnx.Param) and value.shape != old.shape:
                raise BlobError(f"Parameter {name!r} is {describe(old)}, but the workspace holds {describe(value)}.")
        for name, value in values.items():
            variables[name].set_value(value)


def total(losses: Mapping[str, Value]) -> jax.Array:
    return sum((jnp.sum(value) for value in losses.values()), jnp.zeros((), np.float32))


def joined(first: Field, second: Struct, name: str) -> Any:
    """The fields of two structs. A `first` that is no struct becomes the field `name`, unless `second` is empty."""
    if not second.field_names():
        return first
    return (first if isinstance(first, Struct) else Struct((name, first))) + second


def only(record: Field, keep: Callable[[BlobReference], bool]) -> Field:
    """A struct without the fields that have a blob which is not to be kept."""
    if not isinstance(record, Struct):
        return record
    fields = [(name, only(field, keep)) for name, field in record.get_children()]
    return Struct(
        *((name, field) for name, field in fields if field.field_names() and all(map(keep, field.field_blobs())))
    )
