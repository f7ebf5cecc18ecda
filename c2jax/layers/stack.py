"""The half of `LayerModelHelper` that Flax sees: its layers, their variables, and calls on arrays."""

from collections.abc import Callable, Collection, Mapping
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
from c2jax.errors import BlobError, MissingBlobError, listing
from c2jax.layers.base import ModelLayer
from c2jax.layers.calling import Call, Calls, as_jax, columns_of, filled, read_record, values_of
from c2jax.layers.module import NetModule
from c2jax.layers.parameters import LayerParameter, NoOptim, Variables, as_variable_value
from c2jax.layers.tags import InstantiationContext
from c2jax.values import Value, describe
from c2jax.workspace import Workspace


@reruns.tracked
class LayerStack(NetModule):
    name: str
    named_layers: dict[str, ModelLayer]
    input_feature_schema: Any
    trainer_extra_schema: Any

    def __init__(self) -> None:
        self.named_layers = nnx.data({})  # an nnx.Dict breaks on a layer named "items"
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
        return joined(self.input_feature_schema, self.trainer_extra_schema)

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

    def _run(self, batch: Any, context: str, record: Field, rngs: Any, penalize: bool = False) -> dict[str, Value]:
        """The values of the record's blobs, and with `penalize` those of the regularizers' penalties."""
        key = (context, penalize, *map(str, record.field_blobs()))
        if key not in self._calls:
            net = Net(self.name)
            records = [layer.input_record for layer in self._write(net, context)]
            wanted = [*record.field_blobs(), *(self._penalties(net, Net("scratch")) if penalize else ())]
            self._calls[key] = Call.of(net, records, self._params, wanted)
        call = self._calls[key]
        inputs = read_record(f"Model {self.name!r}", self._inputs, batch, call.reads)
        return call(inputs, self.variables, rngs)

    def __call__(self, batch: Any, *, outputs: Field | None = None, rngs: Any = None) -> Any:
        """`output_schema`, or any record of `outputs`, as the train net computes it, or after `eval()` the eval net.

        `batch` is a record of arrays or a dictionary of them, and may lack the fields that are not needed. `rngs`
        is an `nnx.Rngs` or a PRNG key, for layers that draw random numbers.
        """
        outputs = self.output_schema if outputs is None else outputs
        return filled(outputs, self._run(batch, self._context, outputs, rngs))

    def predict(self, batch: Any, *, rngs: Any = None) -> Any:
        """What the predict net gives, in either mode."""
        context = InstantiationContext.PREDICTION
        lacking = {
            blob for each in self.layers if not each.runs_in(context) for blob in each.output_schema.field_blobs()
        }
        outputs = only(self.output_schema, lambda blob: blob not in lacking)
        return filled(outputs, self._run(batch, context, outputs, rngs))

    def objective(self, batch: Any, *, rngs: Any = None) -> jax.Array:
        """The number that the train net minimizes: all the losses, and the regularizers' penalties."""
        blobs = self._run(batch, self._context, self.loss, rngs, penalize=True)
        return sum((jnp.sum(value) for value in blobs.values()), jnp.zeros((), np.float32))

    def prepare(self, batch: Any) -> Any:
        """The batch as nested dictionaries of JAX arrays, which keep their 64 bits on the way into `jit`."""
        return as_jax(self._inputs, batch)

    def to_blobs(self, batch: Any) -> dict[str, Value]:
        """The batch by the names of the nets' inputs, checked against the schemas. Labels and such may be absent."""
        given = dict(columns_of(batch))
        extra = [scalar() for path, scalar in self.trainer_extra_schema._columns() if path in given]
        return read_record(
            f"Model {self.name!r}", self._inputs, batch, {*self.input_feature_schema.field_blobs(), *extra}
        )

    def to_workspace(self) -> Workspace:
        """The values of the variables and constants, for the nets to run on."""
        return Workspace(values_of([param for param in self._params if param.initializer], self.variables))

    def load_workspace(self, workspace: Mapping[str, Any]) -> None:
        """Sets every variable to its blob's value."""
        variables = self.variables
        if missing := [name for name in variables if name not in workspace and name not in self._variables]:
            raise MissingBlobError(f"The workspace lacks {listing(missing)}. Run the model's init net on it first.")
        values = {name: as_variable_value(name, workspace[name]) for name in variables if name in workspace}
        for name, value in values.items():
            old = variables[name].get_value()
            if isinstance(variables[name], nnx.Param) and value.shape != old.shape:
                raise BlobError(f"Parameter {name!r} is {describe(old)}, but the workspace holds {describe(value)}.")
        for name, value in values.items():
            variables[name].set_value(value)


def joined(first: Field, second: Field) -> Any:
    """The fields of two structs. If `second` is empty, `first` may be any record."""
    return first + second if second.field_names() else first  # type: ignore[operator]


def only(record: Field, keep: Callable[[BlobReference], bool]) -> Field:
    """A struct without the fields that have a blob which is not to be kept."""
    if not isinstance(record, Struct):
        return record
    fields = [(name, only(field, keep)) for name, field in record.get_children()]
    return Struct(
        *((name, field) for name, field in fields if field.field_names() and all(map(keep, field.field_blobs())))
    )
