"""An LSTM whose weights are one flat parameter, as cuDNN keeps them."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from c2jax.build.blobs import as_blob, as_blobs
from c2jax.build.initializers import ExternalInitializer, Initializer
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
from c2jax.build.parameters import ParameterTags
from c2jax.build.rnn.network import recurrent_net
from c2jax.build.scopes import NameScope

Key = tuple[str, str, int]
"""A piece of the weights: "input" or "recurrent", a name such as "cell_w", and the layer."""

SIDES = ("input", "recurrent")
GATES = ("input_gate", "forget_gate", "output_gate", "cell")
"""In the order that LSTMUnit takes them."""


def _layout(dim_in: int, dim_out: int, layers: int) -> dict[Key, list[int]]:
    """The shapes of the pieces, in cuDNN's order: all matrices come before all biases."""
    order = product("wb", range(layers), SIDES, ("input_gate", "forget_gate", "cell", "output_gate"))
    return {
        (side, f"{gate}_{kind}", layer): (
            [dim_out] if kind == "b" else [dim_out, dim_in if (side, layer) == ("input", 0) else dim_out]
        )
        for kind, layer, side, gate in order
    }


def _unpack(net: Net, weights: Any, layout: Mapping[Key, list[int]], stem: str) -> dict[Key, Any]:
    names = [f"{stem}_{side}_{part}_{layer}" for side, part, layer in layout]
    pieces = net.Split(weights, names, split=list(map(math.prod, layout.values())), axis=0)
    return dict(zip(layout, pieces, strict=True))


def cudnn_LSTM(
    model: ModelHelper,
    input_blob: Any,
    initial_states: Sequence[Any],
    dim_in: int,
    dim_out: int,
    scope: str,
    recurrent_params: Mapping[str, Any] | None = None,
    input_params: Mapping[str, Any] | None = None,
    num_layers: int = 1,
    return_params: bool = False,
) -> tuple[Any, ...]:
    """The last layer's outputs, and the last hidden and cell states. All states are [layers, batch, dim_out].

    The two mappings give blobs that parts such as "cell_b" start from. With `return_params`, a fourth result is a net
    that unpacks the weights, and its outputs as `blobs["input" or "recurrent"][part][layer]`.
    """
    net, layout = model.net, _layout(dim_in, dim_out, num_layers)
    with NameScope(scope):
        fill = Initializer("UniformFill") if model.init_params else ExternalInitializer()
        size = sum(map(math.prod, layout.values()))
        weights = model.create_param("lstm_weight", [size], fill, ParameterTags.WEIGHT)
        if model.init_params and (input_params or recurrent_params):
            given = {"input": input_params or {}, "recurrent": recurrent_params or {}}
            _overwrite(model.param_init_net, weights, layout, given)
        x, pieces, lasts = as_blob(input_blob), _unpack(net, weights, layout, "lstm_part"), []
        firsts = [as_blobs(net.Split(state, num_layers, axis=0)) for state in initial_states]
        for layer, states in enumerate(zip(*firsts, strict=True)):
            with NameScope(f"layer_{layer}"):
                x, *last = _layer(net, x, states, [_stacked(net, pieces, side, layer, dim_out) for side in SIDES])
            lasts.append(last)
        results = [net.Copy(x, "lstm_output")]
        for kind, states in zip(("hidden", "cell"), zip(*lasts, strict=True), strict=True):
            results.append(net.Concat(states, [f"lstm_{kind}_output", f"_lstm_{kind}_dims"], axis=0)[0])
        return (*results, _extractor(weights, layout)) if return_params else tuple(results)


def _overwrite(
    init: Net, weights: Any, layout: Mapping[Key, list[int]], given: Mapping[str, Mapping[str, Any]]
) -> None:
    pieces = _unpack(init, weights, layout, "lstm_init")
    for (side, part, _), piece in pieces.items():
        if part in given[side]:
            init.ResizeLike([given[side][part], piece], piece)
    init.Concat(list(pieces.values()), [weights, "_lstm_init_dims"], axis=0)


def _stacked(net: Net, pieces: Mapping[Key, Any], side: str, layer: int, size: int) -> list[Any]:
    """The matrix and the bias that project to all gates at once."""
    w, b = (net.Concat([pieces[side, f"{gate}_{kind}", layer] for gate in GATES], 2, axis=0)[0] for kind in "wb")
    return [net.Reshape(w, 2, shape=[len(GATES) * size, -1])[0], b]


def _layer(net: Net, x: Any, firsts: Sequence[Any], projections: Sequence[list[Any]]) -> list[Any]:
    step = Net("lstm_step")
    input_t, timestep, *before = step.AddScopedExternalInputs("input_t", "timestep", "hidden_t_prev", "cell_t_prev")
    gates = step.Sum([step.FC([before[0], *projections[1]], "gates_t", axis=2), input_t], "gates_t")
    after = step.LSTMUnit([*before, gates, timestep], ["hidden_t", "cell_t"], sequence_lengths=False)
    inputs = [(input_t, net.FC([x, *projections[0]], "i2h", axis=2))]
    states, links = list(zip(before, firsts, strict=True)), dict(zip(before, after, strict=True))
    outputs, hidden, _, cell = recurrent_net(net, step, inputs, states, links, timestep, "lstm", (0, 1, 3))
    return [outputs, hidden, cell]


def _extractor(weights: Any, layout: Mapping[Key, list[int]]) -> tuple[Net, dict[str, Any]]:
    net = Net("lstm_param_extractor")
    blobs: dict[str, Any] = {side: {} for side in SIDES}
    for key, piece in _unpack(net, weights, layout, "lstm").items():
        side, part, layer = key
        blobs[side].setdefault(part, {})[layer] = net.Reshape(piece, [piece, piece + "_dims"], shape=layout[key])[0]
    return net, blobs
