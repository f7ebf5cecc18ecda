"""Layers without parameters, made of a function that adds operators, or of one operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.build import schema
from c2jax.build.core.arguments import argument_hint
from c2jax.build.core.operators import takes_keyword
from c2jax.build.net import Net
from c2jax.build.schema import Field
from c2jax.errors import OperatorError
from c2jax.ir.link import link
from c2jax.ir.shapes import infer_shapes
from c2jax.layers.base import LayerError, ModelLayer

_BATCH = 7919  # the batch size for inferring shapes: a prime, so that the batch axis can be told from the others

_DECLARED = {("TopK", 1): np.int32}
"""The outputs that Caffe2's schemas give another type than they have when the net runs."""


class Functional(ModelLayer):
    """`function(net, input_record, output_record, **kwargs)` as a layer.

    The outputs are a number of columns, or their names. Their types are `output_dtypes`, or else are inferred
    where the inputs' types allow it.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_names_or_num: int | str | Sequence[str],
        function: Callable[..., Any],
        name: str = "functional",
        output_dtypes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._function, names = function, output_names_or_num
        fields = schema.RawTuple(names).field_names() if isinstance(names, int) else names
        fields = [fields] if isinstance(fields, str) else fields
        outputs = schema.Struct(*((field, self.new_output(None, field)) for field in fields))
        self.output_schema = outputs[0].clone() if len(outputs) == 1 else outputs
        columns = self.output_schema.all_scalars()
        dtypes = self._inferred() if output_dtypes is None else output_dtypes
        dtypes = dtypes if isinstance(dtypes, list) else [dtypes] * len(columns)
        self.require(len(dtypes) == len(columns), f"it has {len(columns)} outputs, but {len(dtypes)} output_dtypes")
        for column, dtype in zip(columns, dtypes, strict=True):
            column.set_type(dtype)

    def add_ops(self, net: Net) -> None:
        self._function(net, self.input_record, self.output_schema, **self.kwargs)

    def _passes_on(self, keyword: str) -> bool:
        """A function refuses what it does not take, and an operator objects to near misses of its own arguments."""
        if not isinstance(self._function, _OneOperator):
            return True
        return takes_keyword(self._function.op_type, keyword) or not argument_hint(keyword, self._keywords())

    def _inferred(self) -> list[Any]:
        self.add_ops(net := Net(self.name))
        try:
            link(net.Proto())  # which refuses the wrong number of inputs, as when a List is given for a Scalar
        except OperatorError as error:
            raise LayerError(f"{self._title}: {error}") from None
        known = {str(each.parameter): each.constant for each in self.model._constants if net.UsesBlob(each.parameter)}
        for column in self.input_record.all_scalars():
            if column.dtype.base.kind in "biuf":
                known.setdefault(str(column()), ShapeDtypeStruct((_BATCH, *column.dtype.shape), column.dtype.base))
        types = {}
        for step in infer_shapes(net.Proto(), known):
            for slot, (blob, value) in enumerate(zip(step.site.outputs, step.outputs, strict=True)):
                types[blob] = _row_type(value, _DECLARED.get((step.site.type, slot)))
        return [types.get(str(blob)) for blob in self.output_schema.field_blobs()]


def _row_type(value: Any, dtype: Any) -> Any:
    """The type of a column that has a row for each record, or of a single number."""
    shape = getattr(value, "shape", None)
    if shape is None or shape[:1] not in ((), (_BATCH,)) or any(size and not size % _BATCH for size in shape[1:]):
        return None
    return dtype or value.dtype, shape[1:]


@dataclass(frozen=True)
class _OneOperator:
    """The function of an operator as a layer. Unlike a closure, it can be pickled."""

    op_type: str

    def __call__(self, net: Net, inputs: Field, outputs: Field, **arguments: Any) -> None:
        getattr(net, self.op_type)(inputs.field_blobs(), outputs.field_blobs(), **arguments)


def operator_layer(
    model: Any, op_type: str, input_record: Any, output_names_or_num: Any = 1, name: str = "", **kwargs: Any
) -> Functional:
    """One operator as a layer. Its arguments are the keywords."""
    return Functional(model, input_record, output_names_or_num, _OneOperator(op_type), name or op_type, **kwargs)
