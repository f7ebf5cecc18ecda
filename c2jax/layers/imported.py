"""A `Model` as a Flax module, to be fine-tuned or given a new head."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.dtypes import canonicalize_dtype

from c2jax.autodiff.check import held_variables
from c2jax.caches import MB, Cache
from c2jax.errors import BlobError, Error, MissingBlobError, brief, listing, near
from c2jax.ir.analysis import free_variables, known_while_tracing, needed
from c2jax.ir.graph import STREAM, Var
from c2jax.ir.link import link
from c2jax.ir.netdefs import as_names
from c2jax.model import Model
from c2jax.proto import NetDef
from c2jax.runtime.function import as_function
from c2jax.values import is_float


class Frozen(nnx.Variable):
    """A weight that `nnx.grad` and optimizers pass over, since it is no `nnx.Param`."""


@dataclass(frozen=True, eq=False)
class _Hidden:
    """A `Model` is a pytree, whose weights Flax would take for more of the module's own."""

    model: Model


class ImportedModel(nnx.Module):
    """The part of a model that computes `outputs`, by default its own, with a copy of the weights that it needs.

    `weights` maps blob names to variables. Running statistics are `nnx.BatchStat`s. The others are `nnx.Param`s,
    as far as `trainable` allows: it is a bool, the names of some weights, or a test of a name. The net runs as it is
    written, whatever `train()` and `eval()` say, and needs `rngs`, or a `key` in each call, if it draws random numbers.
    """

    def __init__(
        self,
        model: Model,
        outputs: Iterable[str] | None = None,
        *,
        trainable: bool | Iterable[str] | Callable[[str], bool] = True,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"Expected a c2jax.Model, not a {type(model).__name__}. c2jax.load_model makes one.")
        graph, params = link(model.net), model.params
        self.outputs = tuple(model.outputs if outputs is None else as_names(outputs))
        ends = [graph.var(name) for name in self.outputs]
        nodes = needed(graph.nodes, ends)
        read = {*free_variables(nodes), *ends}
        random = any(var.version == STREAM for var in read)
        held, shaping = held_variables(nodes), known_while_tracing(nodes)[1]

        # Integers, and whatever decides a shape, stay in the model, where tracing cannot reach them.
        names = [name for name, x in params.items() if Var(name) in read and Var(name) not in shaping and is_float(x)]
        learned = _chosen(trainable, [name for name in names if Var(name) not in held], params)
        # A variable would round these, so they stay in the model too.
        wide = [name for name in names if Var(name) not in held and _would_round(params[name])]
        if refused := learned.intersection(wide):
            raise BlobError(
                f"Flax would round the float64 weights {listing(sorted(refused))}. Turn on jax_enable_x64, leave "
                "them out of `trainable`, or cast them with model.with_params."
            )
        names = [name for name in names if name not in wide]
        kinds = {
            name: nnx.BatchStat if Var(name) in held else nnx.Param if name in learned else Frozen for name in names
        }
        self.weights = nnx.data({name: kind(jnp.array(params[name])) for name, kind in kinds.items()})
        self.inputs = tuple(name for name in model.inputs if Var(name) in read)
        self.rngs = nnx.data(rngs.fork() if rngs and random else None)
        written = {var for node in nodes for var in node.outputs}
        self._updated = tuple(name for name in names if Var(name) in held and graph.final[name] in written)
        self._model = _Hidden(model)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may hold the bare model."""
        model = state["_model"]
        super().__setstate__(state | {"_model": _Hidden(model) if isinstance(model, Model) else model})

    @brief
    def __call__(self, *inputs: Any, key: jax.Array | None = None) -> Any:
        """Takes an array for each of `self.inputs`, or a dict. Gives the one output, or else a dict of them."""
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if not by_name and len(inputs) != len(self.inputs):
            raise BlobError(f"The module takes the inputs {listing(self.inputs)}, but was given {len(inputs)}.")
        model = self._model.model
        fed = model.to_blobs(inputs[0]) if by_name else dict(zip(self.inputs, inputs, strict=True))
        if stray := [name for name in fed if name not in model.inputs]:
            raise MissingBlobError(f"The module has no input {stray[0]!r}{near(str(stray[0]), self.inputs)}.")
        function = _function(model.net.SerializeToString(), self.outputs + self._updated)
        results = function(model.params | self._values() | fed, key=self.rngs() if key is None and self.rngs else key)
        for name in self._updated:
            self.weights[name][...] = results[name]
        return results[self.outputs[0]] if len(self.outputs) == 1 else {name: results[name] for name in self.outputs}

    def to_model(self) -> Model:
        """The whole model, with the weights as they are now."""
        return self._model.model.with_params(self._values())

    def _values(self) -> dict[str, Any]:
        return {name: variable[...] for name, variable in self.weights.items()}


def _would_round(x: Any) -> bool:
    return isinstance(x, np.ndarray) and not np.array_equal(x, x.astype(canonicalize_dtype(x.dtype)), equal_nan=True)


def _chosen(trainable: Any, weights: Sequence[str], params: Mapping[str, Any]) -> set[str]:
    """The weights that `trainable` picks."""
    if isinstance(trainable, Mapping):
        raise Error("`trainable` takes no dict. Pass a list of the names of the weights to train.")
    if isinstance(trainable, int | np.bool_) or trainable is None:
        return set(weights if trainable else ())
    if callable(trainable):
        return set(filter(trainable, weights))
    names = as_names(trainable)
    for name in names:
        if name not in params:
            raise MissingBlobError(
                f"The model has no weight {name!r} to train{near(name, weights)}. It has {listing(weights)}."
            )
        if name not in weights:
            raise BlobError(
                f"{name!r} cannot be trained: the outputs do not depend on it, or it holds statistics, integers or a "
                "shape. Leave it out of `trainable`."
            )
    return set(names)


_functions: Cache[Callable[..., dict[str, Any]]] = Cache(32 * MB, least=4)


def _function(net: bytes, outputs: tuple[str, ...]) -> Callable[..., dict[str, Any]]:
    """Kept outside the module, which may then be pickled, and whose copies share one compilation."""
    key = net, outputs
    return _functions.get(key) or _functions.put(key, as_function(NetDef.FromString(net), outputs), MB + 3 * len(net))
