"""What `train` is given to train: a net, a `Model`, a `ModelHelper` or a layer model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from c2jax.errors import Error
from c2jax.features.layout import Layout
from c2jax.features.reading import read_batch
from c2jax.features.unnesting import fields_of, has_fields
from c2jax.ir.netdefs import net_of
from c2jax.model.prediction import Predictor
from c2jax.proto import NetDef
from c2jax.runtime.callers import WithWeights, workspace_for
from c2jax.runtime.run import run
from c2jax.training.batches import Data
from c2jax.workspace import Workspace


@dataclass(frozen=True)
class Task:
    net: NetDef
    start: Workspace
    # Only a layer model has these.
    eval_net: NetDef | None = None
    metrics: Sequence[str] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)  # by their names in the schemas, where those differ
    layout: Layout | None = None
    predictor: Predictor | None = None
    keep: Callable[[Workspace], None] = lambda trained: None

    def flat(self, data: Any, needed: set[str], optional: set[str]) -> Data:
        """The data with each batch as a dict of blobs. Under a layout, the columns that nothing reads are dropped."""
        if self.layout and (has_fields(data) or _is_rows(self.layout, data)):
            lengths, spare = self.layout.ragged.values(), needed.difference(self.start)
            batch = read_batch(f"Model {self.net.name!r}", self.layout, data, needed, {*optional, *lengths})
            return batch.blobs | {name: x for name, x in batch.others.items() if name in spare}
        if isinstance(columns := fields_of(data), Mapping):
            return columns
        if callable(data):
            return lambda epoch: self._each(data(epoch), needed, optional)
        return self._each(data, needed, optional) if isinstance(data, list | tuple) else data

    def _each(self, batches: Any, needed: set[str], optional: set[str]) -> Any:
        def flat(batch: Any) -> Any:
            is_batch = has_fields(batch) or (self.layout and _is_rows(self.layout, batch))
            return self.flat(batch, needed, optional) if is_batch else batch

        return list(map(flat, batches)) if isinstance(batches, list | tuple) else map(flat, batches)


def _is_rows(layout: Layout, data: Any) -> bool:
    """A list with a dict for each example, and not for each batch."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    return isinstance(first, Mapping) and any(isinstance(first.get(each.path), int | float) for each in layout)


@singledispatch
def task_for(net: Any, workspace: Mapping[str, Any] | None, evaluates: bool) -> Task:
    """Without a workspace, a `ModelHelper` starts from its init net, and a `Model` from its weights."""
    if workspace is None and hasattr(type(net), "InitProto"):
        workspace = run(net.InitProto(), {})
    if workspace is None and not isinstance(net, WithWeights):
        raise Error(
            f"Net {net_of(net).name!r} needs a workspace with its parameters: train(net, workspace, data). "
            "Only a layer model, a ModelHelper and a Model bring their own."
        )
    return Task(net_of(net), workspace_for(net, {} if workspace is None else workspace))
