"""The operators on queues. All are `unsafe`, since they may wait for ever."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np

from c2jax.control.queues.channels import BlobsQueue, Queue, RebatchingQueue, Record
from c2jax.errors import OperatorError
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.table import register
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require, require_made
from c2jax.ops.registry import Function, operator
from c2jax.proto import OperatorDef
from c2jax.values import Value, describe

F = TypeVar("F", bound=Callable[..., Any])

_TRAITS = Traits(host=True, unsafe=True, differentiable=False, queues=True)
_CLOSED, _OPEN = np.array(True), np.array(False)


class _OnQueue(Function):
    """Its function gets blobs as they are, so that a record stays on its device."""


class _Enqueue(_OnQueue):
    """A net names the record among the outputs too, since Caffe2 leaves those blobs with stale contents."""

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        record, is_safe = op.input[1:], self.name.startswith("Safe")
        count = len(record) + is_safe
        require(len(op.output) == count, "its outputs must be the blobs that it enqueues" + ", and a status" * is_safe)
        require(op.output[: len(record)] == record, "its outputs must begin with the blobs that it enqueues")
        return Node(self, site, linker.read(op.input), linker.write(op.output[len(record) :]))


class _SafeDequeue(_OnQueue):
    """Where its function finds no record and gives None, each blob keeps its value. So it reads them too."""

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        require(len(op.output) > 1, "its outputs must be the blobs of a record, and a status")
        kept = linker.read(op.output[:-1])
        node = super().link(linker, site, op)
        return replace(node, inputs=(*kept, *node.inputs))

    def traits(self, node: Node) -> Traits:
        return replace(self.declared, optional=tuple(range(len(node.outputs) - 1)))

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        kept, inputs = inputs[: len(node.outputs) - 1], inputs[len(node.outputs) - 1 :]
        results = super().call(node, *inputs)
        if not results[-1]:
            return results
        return [*(np.zeros(0, np.float32) if x is None else x for x in kept), _CLOSED]


def _on_queue(name: str, kind: type[_OnQueue] = _OnQueue, **traits: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        register(kind(name, function, replace(_TRAITS, **traits)))
        return function

    return decorate


@operator("CreateBlobsQueue", host=True, unsafe=True, differentiable=False)
def create_blobs_queue(
    *, capacity: int = 1, num_blobs: int = 1, enforce_unique_name: bool = False, field_names: Sequence[str] = ()
) -> BlobsQueue:
    """An empty queue with room for `capacity` records of `num_blobs` blobs each."""
    require(min(capacity, num_blobs) >= 0, "capacity and num_blobs may not be negative")
    require(len(field_names) in (0, num_blobs), "it has {} blobs, but {} field_names", num_blobs, len(field_names))
    return BlobsQueue(capacity, num_blobs)


@_on_queue("EnqueueBlobs", _Enqueue)
def enqueue_blobs(queue: BlobsQueue, *record: Value) -> tuple[()]:
    """Wait for room, and add a record. It fails if the queue is closed and full."""
    require(not safe_enqueue_blobs(queue, *record), "its queue is closed")
    return ()


@_on_queue("SafeEnqueueBlobs", _Enqueue)
def safe_enqueue_blobs(queue: BlobsQueue, *record: Value) -> np.ndarray:
    """EnqueueBlobs, with a last output that is true where that would fail."""
    _require_fit(queue, BlobsQueue, len(record))
    return _OPEN if queue.put(record) else _CLOSED


@_on_queue("DequeueBlobs")
def dequeue_blobs(queue: BlobsQueue, *, timeout_secs: float = 0.0, num_outputs: int | None = None) -> Record:
    """Wait for the oldest record. It fails if the queue is closed and empty, or after `timeout_secs`."""
    _require_fit(queue, BlobsQueue, num_outputs)
    records = queue.get(timeout=timeout_secs)
    require(len(records) > 0, "its queue is closed and empty")
    return records[0]


@_on_queue("SafeDequeueBlobs", _SafeDequeue)
def safe_dequeue_blobs(queue: BlobsQueue, *, num_records: int = 1, num_outputs: int | None = None) -> Record:
    """Up to `num_records` records, concatenated, and a status. That is true if the queue is closed and empty."""
    _require_fit(queue, BlobsQueue, num_outputs and num_outputs - 1)
    require(num_records > 0, "num_records must be positive, not {}", num_records)
    if not (records := queue.get(num_records)):
        return *[None] * queue.num_blobs, _CLOSED
    return *(_joined(queue, records, np.concatenate) if records[1:] else records[0]), _OPEN


@_on_queue("WeightedSampleDequeueBlobs", _SafeDequeue, random=True)
def weighted_sample_dequeue_blobs(
    *queues: BlobsQueue,
    key: jax.Array,
    weights: Sequence[float] = (),
    table_idx_blob: int = -1,
    num_outputs: int | None = None,
) -> Record:
    """SafeDequeueBlobs on a queue drawn by `weights`. Its index takes the place of output `table_idx_blob`."""
    odds = np.array(weights if len(weights) else [1] * len(queues), np.float64)
    require(len(odds) == len(queues), "it has {} queues, but {} weights", len(queues), len(odds))
    require(odds.sum() > 0 and odds.min() >= 0, "its weights may not be negative, nor all 0")
    index = np.random.default_rng(np.asarray(jax.random.key_data(key))).choice(len(odds), p=odds / odds.sum())
    _require_fit(queues[index], BlobsQueue, None)
    require(table_idx_blob < queues[index].num_blobs, "table_idx_blob must be below {}", queues[index].num_blobs)
    record = safe_dequeue_blobs(queues[index], num_outputs=num_outputs)
    return [np.array([index], np.int32) if i == table_idx_blob else x for i, x in enumerate(record)]


@_on_queue("CloseBlobsQueue")
def close_blobs_queue(queue: BlobsQueue) -> tuple[()]:
    """Wake all that wait on a queue, and let none wait again. Its records can still be taken."""
    require_made(queue, BlobsQueue)
    queue.close()
    return ()


@operator("CreateRebatchingQueue", host=True, unsafe=True, differentiable=False)
def create_rebatching_queue(*, capacity: int = 1, num_blobs: int = 1) -> RebatchingQueue:
    """An empty queue with room for `capacity` examples, which may enter and leave in batches of any size."""
    require(min(capacity, num_blobs) >= 0, "capacity and num_blobs may not be negative")
    return RebatchingQueue(capacity, num_blobs)


@_on_queue("EnqueueRebatchingQueue")
def enqueue_rebatching_queue(queue: RebatchingQueue, *tensors: Value, enqueue_batch: bool = False) -> tuple[()]:
    """Add one example, or with `enqueue_batch` one for each row. It fails if the queue is closed."""
    _require_fit(queue, RebatchingQueue, len(tensors))
    require(all(hasattr(x, "dtype") for x in tensors), "it takes only tensors")
    batch = [np.array(x) if enqueue_batch else np.array(x)[None] for x in tensors]
    rows = {x.shape[:1] for x in batch}
    require(len(rows) == 1 and () not in rows, "its tensors must have equally many rows")
    for row in range(batch[0].shape[0]):
        require(not queue.is_closed and queue.put([x[row, ...] for x in batch]), "its queue is closed")
    return ()


@_on_queue("DequeueRebatchingQueue")
def dequeue_rebatching_queue(
    queue: RebatchingQueue, *, num_elements: int = 1, num_outputs: int | None = None
) -> Record:
    """Wait for `num_elements` examples, and stack them. A closed queue may give fewer, and fails if it has none."""
    _require_fit(queue, RebatchingQueue, num_outputs)
    require(num_elements > 0, "num_elements must be positive, not {}", num_elements)
    records = queue.get(num_elements)
    require(len(records) > 0, "its queue is closed and empty")
    return _joined(queue, records, np.stack)


@_on_queue("CloseRebatchingQueue")
def close_rebatching_queue(queue: RebatchingQueue) -> tuple[()]:
    """Wake all that wait on a queue, and refuse further examples."""
    require_made(queue, RebatchingQueue)
    queue.close()
    return ()


def _require_fit(queue: Queue, kind: type[Queue], num_blobs: int | None) -> None:
    require_made(queue, kind)
    require(
        num_blobs in (None, queue.num_blobs), "its queue's records have {} blobs, not {}", queue.num_blobs, num_blobs
    )


def _joined(queue: Queue, records: Sequence[Record], join: Callable[[list[np.ndarray]], np.ndarray]) -> Record:
    """Each field of the records as one tensor. Records that do not fit together stay in the queue."""
    fields = []
    for values in zip(*records, strict=True):
        try:
            if len({getattr(x, "dtype", None) for x in values} - {None}) != 1:
                raise ValueError("they must be tensors of one dtype")
            fields.append(join([np.asarray(x) for x in values]))
        except ValueError as error:
            queue.put_back(records)
            kinds = ", ".join(dict.fromkeys(map(describe, values)))
            raise OperatorError(f"it cannot join records that hold {kinds}: {error}") from None
    return fields
