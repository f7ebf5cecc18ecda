"""The immutable workspace: named blobs, and the random state that goes with them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from c2jax.devices import Device, find_device, move
from c2jax.display import html
from c2jax.errors import BlobError, DeviceError, MissingBlobError, near
from c2jax.values import (
    DeviceObject,
    Value,
    admit,
    adopt,
    describe,
    is_at_hand,
    is_strings,
    is_traced,
    on_host,
    release,
)

DEFAULT_STREAM = -1


class State(NamedTuple):
    """A workspace's contents, for c2jax's own use. Nothing changes these dictionaries once they are here."""

    blobs: dict[str, Value]
    streams: dict[int, Any]  # (seed, step) for the default stream and for each `random_seed` met so far
    tapes: dict[bytes, Any]  # the latest run of each forward net, for a backward net that is run apart
    trim_credit: float = 0  # how much more may run before the tapes are trimmed again


@jax.tree_util.register_pytree_with_keys_class
class Workspace(Mapping[str, Any]):
    """An immutable mapping from blob names to values, and a pytree.

    Values are copied on the way in. Indexing gives a JAX array, or NumPy for strings and for 64-bit
    values in JAX's 32-bit mode. Python floats become float32. `seed`, an integer or a PRNG key, starts the random
    state, which is a leaf of the pytree only once it has been given or drawn from.

    >>> ws = Workspace({"x": [1.0, 2.0]}) | {"ids": np.array([2**40])}
    >>> ws.fetch("ids")
    array([1099511627776])
    >>> ws
    Workspace(x: float32[2], ids: int64[1])
    """

    __slots__ = ("_older", "_state")
    _state: State | None  # None once donated
    _older: dict[str, Value]  # further blobs, which `unwrap` adds to the state. Until then they need no copying

    def __init__(self, blobs: Mapping[Any, Any] | None = None, *, seed: int | jax.Array | None = None) -> None:
        if isinstance(blobs, Workspace):
            state = unwrap(blobs)
        elif blobs is None:
            state = State({}, {}, {})
        elif hasattr(blobs, "items"):
            state = State({str(name): admit(name, value) for name, value in blobs.items()}, {}, {})
        else:
            raise TypeError(f"Expected a Workspace or a dict from blob names to arrays, not {describe(blobs)}.")
        if seed is not None:
            state = state._replace(streams={DEFAULT_STREAM: new_stream(seed)})
        self._state, self._older = state, {}

    def __getitem__(self, name: Any) -> Any:
        return release(self._read(str(name)))

    def _read(self, name: str) -> Value:
        state = self._state
        return read((state if state and name in state.blobs else unwrap(self)).blobs, name)

    def __setitem__(self, name: Any, value: Any) -> NoReturn:
        raise TypeError(f"A Workspace never changes. Make a new one: workspace = workspace | {{{str(name)!r}: value}}")

    def fetch(self, name: Any) -> Any:
        """A writable NumPy copy of a blob, in Caffe2's dtype. A blob that is no tensor comes as it is."""
        value = self._read(str(name))
        if not is_at_hand(value):
            raise DeviceError(
                f"Blob {str(name)!r} is split over several processes. Have each of them call "
                "jax.experimental.multihost_utils.process_allgather(workspace[name], tiled=True)."
            )
        return np.array(value) if isinstance(value, jax.Array | np.ndarray) else value

    def to(self, device: Device | str) -> Workspace:
        """The same blobs on a JAX device, or on one named as in "gpu" or "cpu:1". Nets then run there."""
        state, found = unwrap(self), find_device(device)
        return wrap(State({name: move(read(state.blobs, name), found) for name in state.blobs}, state.streams, {}))

    def without(self, *names: Any) -> Workspace:
        """A workspace that lacks these blobs."""
        if any(isinstance(name, list | tuple | set) for name in names):
            raise TypeError("Give each name as an argument of its own: workspace.without(*names)")
        state, dropped = unwrap(self), set(map(str, names))
        return wrap(State({n: v for n, v in state.blobs.items() if n not in dropped}, state.streams, {}))

    def __or__(self, other: Mapping[Any, Any]) -> Workspace:
        if not isinstance(other, Mapping):
            return NotImplemented
        left, right = unwrap(self), unwrap(Workspace(other))
        return wrap(State(left.blobs | right.blobs, left.streams | right.streams, left.tapes | right.tapes))

    def __ror__(self, other: Mapping[Any, Any]) -> Workspace:
        return Workspace(other) | self if isinstance(other, Mapping) else NotImplemented

    def __contains__(self, name: object) -> bool:
        return str(name) in unwrap(self).blobs

    def __iter__(self) -> Iterator[str]:
        return iter(unwrap(self).blobs)

    def __len__(self) -> int:
        return len(unwrap(self).blobs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[name], other[name]) for name in self)

    def __repr__(self) -> str:
        if self._state is None:
            return "Workspace(<donated>)"
        return f"Workspace({', '.join(f'{n}: {describe(v)}' for n, v in unwrap(self).blobs.items())})"

    def _repr_html_(self) -> str | None:
        if self._state is None:
            return None
        blobs = unwrap(self).blobs
        return html.panel(f"Workspace: {html.amount(blobs)}", html.blob_table(blobs))

    def __reduce__(self) -> tuple[Any, ...]:
        # State objects go as NumPy too: in 32-bit mode, JAX narrows its own arrays when they are unpickled.
        blobs = {name: jax.device_get(self.fetch(name)) for name in self}
        return _unpickle, (blobs, jax.device_get(unwrap(self).streams))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        blobs, streams, *_ = unwrap(self)
        names = tuple(sorted(name for name, value in blobs.items() if not on_host(value)))
        host = tuple((name, _Strings.of(blobs[name])) for name in sorted(blobs.keys() - names))
        # JAX keeps the 64 bits of its own arrays even in 32-bit mode. It would narrow those of NumPy's.
        children = [(jax.tree_util.DictKey(name), read(blobs, name)) for name in names]
        return [*children, (jax.tree_util.GetAttrKey("random_state"), streams)], (names, host)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: Any) -> Workspace:
        (names, host), (*leaves, streams) = static, children
        blobs = {n: admit(n, v) if _is_numpy_blob(v) else v for n, v in zip(names, leaves, strict=True)}
        blobs |= {name: v.array() if isinstance(v, _Strings) else v for name, v in host}
        return wrap(State(blobs, streams, {}))


@dataclass(frozen=True)
class _Strings:
    """A string tensor in the hashable form that the static half of a pytree needs."""

    shape: tuple[int, ...]
    items: tuple[bytes, ...]

    @classmethod
    def of(cls, value: Value) -> Any:
        return cls(value.shape, tuple(value.flat)) if is_strings(value) else value

    def array(self) -> np.ndarray:
        return np.array(self.items, object).reshape(self.shape)


def _is_numpy_blob(leaf: Any) -> bool:
    """JAX also rebuilds pytrees around placeholders and the empty gradients of integers."""
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _unpickle(blobs: dict[str, Any], streams: dict[int, Any]) -> Workspace:
    blobs = {name: jax.tree.map(adopt, x) if isinstance(x, DeviceObject) else x for name, x in blobs.items()}
    return wrap(unwrap(Workspace(blobs))._replace(streams=streams))


def new_stream(seed: int | jax.Array) -> Any:
    """A random stream at its start: the seed, and the number of runs that have drawn from it."""
    if isinstance(seed, int | np.integer):
        return np.array([int(seed) % 2**32, 0], np.uint32)
    if not _is_key(seed):
        raise TypeError(f"seed must be an integer or one PRNG key, not {describe(seed)}.")
    return keyed_streams(seed, [DEFAULT_STREAM])[DEFAULT_STREAM]


def keyed_streams(key: jax.Array, seeds: Iterable[int]) -> dict[int, Any]:
    """The streams that a PRNG key stands for. Every call that takes a key comes here, so a key always draws alike."""
    if not _is_key(key):
        raise TypeError(f"key must be one PRNG key, such as jax.random.key(0), not {describe(key)}.")
    bits = jax.random.bits(key, (2,), np.uint32)
    return {seed: (bits if is_traced(bits) else np.asarray(bits)) ^ new_stream(seed) for seed in seeds}


def _is_key(x: Any) -> bool:
    """Either a typed key or the raw words that `jax.random.PRNGKey` gives."""
    if not isinstance(x, jax.Array | np.ndarray):
        return False
    return not x.ndim if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else (x.dtype, x.ndim) == (np.uint32, 1)


def unused_stream(seed: int) -> np.ndarray:
    """The stream that a `random_seed` names, or the default one, where a workspace has not drawn from it yet."""
    return new_stream(0 if seed == DEFAULT_STREAM else seed)


def advanced(stream: Any, runs: int) -> Any:
    return stream + np.array([0, runs % 2**32], np.uint32)


def wrap(state: State, older: dict[str, Value] | None = None) -> Workspace:
    """A workspace around contents that c2jax made, which are neither checked nor copied."""
    workspace = object.__new__(Workspace)
    workspace._state, workspace._older = state, older or {}
    return workspace


def unwrap(workspace: Workspace) -> State:
    older, state = workspace._older, workspace._state
    if state is None:
        raise _donated("This workspace")
    if older:
        workspace._state = state = state._replace(blobs=older | state.blobs)
        workspace._older = {}
    return state


def with_blobs(workspace: Workspace, blobs: Mapping[str, Value]) -> Workspace:
    """Like `workspace | blobs`, for values that are blobs already and so need no check or copy."""
    state = unwrap(workspace)
    return wrap(state._replace(blobs={**state.blobs, **blobs}))


def give_up(workspace: Workspace) -> None:
    """Mark a workspace as donated, so that any later use of it is an error."""
    workspace._state, workspace._older = None, {}


def read(blobs: Mapping[str, Value], name: str) -> Value:
    if name not in blobs:
        raise MissingBlobError(f"The workspace has no blob {name!r}{near(name, blobs)}.")
    value = blobs[name]
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer) and value.is_deleted():
        raise _donated(f"Blob {name!r}")
    return value


def _donated(what: str) -> BlobError:
    return BlobError(f"{what} was donated, as to run(..., donate=True). Use what that call returned.")
