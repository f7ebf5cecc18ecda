"""The cells that have weights. Each projects its input for all steps at once, into `i2h`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from c2jax.build import brew
from c2jax.build.blobs import ScopedName
from c2jax.build.errors import ModelError
from c2jax.build.initializers import ExternalInitializer, Initializer
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn.base import Extras, RNNCell


def _filled(model: ModelHelper, name: str, size: int, value: float) -> Any:
    fill = Initializer("ConstantFill", value=value) if model.init_params else ExternalInitializer()
    return model.create_param(name, [size], fill)


class LSTMInitializer:
    """Makes the first hidden and cell states parameters, which start at zero."""

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size

    def create_states(self, model: ModelHelper) -> list[Any]:
        return [_filled(model, f"initial_{state}_state", self.hidden_size, 0.0) for state in ("hidden", "cell")]


class _GatedCell(RNNCell):
    _gate_count: ClassVar[int] = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(initializer=initializer, **kwargs)
        self.input_size, self.hidden_size, self.gates_size = input_size, hidden_size, self._gate_count * hidden_size
        self.forget_bias, self.memory_optimization = float(forget_bias), memory_optimization
        self.drop_states = drop_states

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        return brew.fc(model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2)

    def get_state_names_override(self) -> Sequence[str]:
        return ["hidden_t"]

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        return self._params_of("i2h")

    def get_recurrent_params(self) -> dict[str, str]:
        return self._params_of("gates_t")

    def _params_of(self, layer: str) -> dict[str, str]:
        return {"weights": ScopedName(self.scope(f"{layer}_w")), "biases": ScopedName(self.scope(f"{layer}_b"))}

    def _project(self, model: ModelHelper, hidden: Any, name: str, size: int, extras: Extras = None) -> Any:
        """A fully connected layer on the hidden state and any extra inputs."""
        blobs, sizes = zip((hidden, self.hidden_size), *(extras or ()), strict=True)
        joined = brew.concat(model, blobs, "gates_concatenated_input_t", axis=2) if extras else hidden
        return brew.fc(model, joined, name, sum(sizes), size, axis=2)

    def _summed_gates(self, model: ModelHelper, input_t: Any, hidden: Any, extras: Extras) -> Any:
        gates = self._project(model, hidden, "gates_t", self.gates_size, extras)
        return model.net.Sum([gates, input_t], gates)

    def _unit(self, add: Any, inputs: list[Any], lengths: Any, timestep: Any, outputs: Any, **arguments: Any) -> Any:
        clock = [timestep] if lengths is None else [lengths, timestep]
        arguments |= {"drop_states": self.drop_states, "sequence_lengths": lengths is not None}
        return add([*inputs, *clock], outputs, **arguments)


class BasicRNNCell(_GatedCell):
    """An Elman cell, whose `activation` is "tanh" or "relu"."""

    def __init__(self, *args: Any, activation: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if activation not in ("tanh", "relu"):
            raise ModelError(f"a BasicRNNCell's activation is 'tanh' or 'relu', not {activation!r}")
        self.activation = activation

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        net, gates = model.net, self._summed_gates(model, input_t, states[0], extra_inputs)
        hidden = getattr(net, self.activation.capitalize())(gates, "hidden_t")
        if seq_lengths is None:
            return (hidden,)

        def part(state: Any, compare: Any, name: str) -> Any:
            mask = net.Cast(compare([seq_lengths, timestep], f"{name}_b", broadcast=1), name, to="float")
            return net.Mul([state, mask], f"hidden_{name}", broadcast=1, axis=1)

        valid = part(hidden, net.GT, "valid")
        return (valid if self.drop_states else net.Add([valid, part(states[0], net.LE, "invalid")], hidden),)


class LSTMCell(_GatedCell):
    """An LSTM without peepholes. Its variants differ in how they compute the gates."""

    _gate_count = 4
    _results: ClassVar[tuple[str, str]] = ("hidden_state", "cell_state")
    _normalized: ClassVar[bool] = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initializer = self.initializer or LSTMInitializer(self.hidden_size)

    def get_state_names_override(self) -> Sequence[str]:
        return ["hidden_t", "cell_t"]

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any, extras: Extras) -> Any:
        return self._summed_gates(model, input_t, hidden, extras)

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        gates = self._gates(model, input_t, states[0], extra_inputs)
        if self._normalized:
            gates = brew.layer_norm(model, gates, "gates_t_norm", self.gates_size, axis=-1)[0]
        unit = model.net.LSTMUnit
        return self._unit(unit, [*states, gates], seq_lengths, timestep, self._results, forget_bias=self.forget_bias)


class LayerNormLSTMCell(LSTMCell):
    """An LSTM whose gates are normalized."""

    _results, _normalized = ("hidden_t", "cell_t"), True
    _always_separated = True


class MILSTMCell(LSTMCell):
    """Multiplicative integration: for projections x and h, the gates are (alpha x + beta1) h + beta2 x + b."""

    _results = ("hidden_t_intermediate", "cell_t")
    _always_separated = True

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any, extras: Extras) -> Any:
        net, projected = model.net, self._project(model, hidden, "prev_t", self.gates_size, extras)
        starts = {"alpha": 1.0, "beta1": 1.0, "beta2": 1.0, "b": 0.0}
        alpha, beta1, beta2, b = (_filled(model, name, self.gates_size, value) for name, value in starts.items())
        factor = net.ElementwiseLinear([input_t, alpha, beta1], "alpha_by_input_t_plus_beta_h", axis=2)
        product = net.Mul([factor, projected], factor + "_by_prev_t")
        direct = net.ElementwiseLinear([input_t, beta2, b], "beta_i_by_input_t_plus_b", axis=2)
        return net.Sum([product, direct], "gates_t")

    def get_recurrent_params(self) -> dict[str, str]:
        return self._params_of("prev_t")


class LayerNormMILSTMCell(MILSTMCell):
    """Multiplicative integration, with normalized gates."""

    _normalized = True


class GRUCell(_GatedCell):
    """A GRU. With `linear_before_reset`, the reset gate scales the state after its projection, as in cuDNN."""

    _gate_count = 3
    _always_separated = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, forget_bias, memory_optimization, drop_states, **kwargs)
        self.linear_before_reset = linear_before_reset

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        net, (hidden,) = model.net, states
        parts = net.Split(input_t, ["input_t_reset", "input_t_update", "input_t_output"], axis=2)

        def gate(name: str, part: Any) -> Any:
            projected = self._project(model, hidden, f"{name}_gate_t", self.hidden_size)
            return net.Sum([projected, part], projected)

        reset, update = gate("reset", parts[0]), gate("update", parts[1])
        opening = net.Sigmoid(reset, reset + "_sigmoid")
        source = hidden if self.linear_before_reset else net.Mul([opening, hidden], "modified_hidden_t_prev")
        output = self._project(model, source, "output_gate_t", self.hidden_size)
        if self.linear_before_reset:
            output = net.Mul([opening, output], output + "_mul")
        gates = brew.concat(
            model, [reset, update, net.Sum([output, parts[2]], "output_gate_t_summed")], "gates_t", axis=2
        )
        return (self._unit(net.GRUUnit, [hidden, gates], seq_lengths, timestep, "hidden_t"),)
