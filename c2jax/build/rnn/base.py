"""What every cell can do: take one step, or run over a sequence as a loop or unrolled."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from c2jax.build.blobs import BlobReference, as_blob, as_blobs
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.parameters import ParameterSharing
from c2jax.build.rnn.network import recurrent_net
from c2jax.build.scopes import NameScope, prefixed
from c2jax.proto import TensorProto

Extras = Sequence[tuple[Any, int]] | None
"""Further inputs of a step, each with its size."""


class RNNCell:
    """A subclass writes one step in `apply_override`, and names its states in `get_state_names_override`.

    Both work under the cell's name. To do without that scope, override `_apply` and `get_state_names`.
    """

    _always_separated: ClassVar[bool] = False
    """Whether a step's blobs start with "/" if the name is empty. In Caffe2 that depends on the kind of cell."""

    def __init__(self, name: str | None = None, forward_only: bool = False, initializer: Any = None) -> None:
        self.name, self.forward_only, self.initializer = name, forward_only, initializer
        self.recompute_blobs: list[Any] = []  # subclasses add to it, to no effect

    def scope(self, name: str) -> str:
        return name if self.name is None else f"{self.name}/{name}"

    def _own_scope(self) -> AbstractContextManager[None]:
        return NameScope(self.name or "")

    def _step_scope(self) -> AbstractContextManager[None]:
        return prefixed(self.scope("")) if self._always_separated else self._own_scope()

    def apply(self, model: ModelHelper, input_t: Any, seq_lengths: Any, states: Any, timestep: Any) -> tuple[Any, Any]:
        """One step: the output and the next states."""
        prepared = self.prepare_input(model, input_t)
        states = self._apply(model, prepared, seq_lengths and as_blob(seq_lengths), as_blobs(states), as_blob(timestep))
        return self._prepare_output(model, states), states

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Sequence[Any] | None = None,
        outputs_with_grads: Iterable[int] | None = None,
    ) -> tuple[Any, Sequence[Any]]:
        """All steps: the output sequence, and each state at all steps and at the last."""
        firsts, prepared = self._first_states(model, initial_states), as_blob(self.prepare_input(model, inputs))
        step = ModelHelper(self.name, init_params=model.init_params, param_model=model, arg_scope=model.arg_scope)
        names = ["input_t", "timestep", *(f"{name}_prev" for name in self.get_state_names())]
        input_t, timestep, *before = step.net.AddScopedExternalInputs(*names)
        after = self._apply(step, input_t, seq_lengths and as_blob(seq_lengths), before, timestep)
        step.net.AddExternalOutputs(*(state for state in after if state not in step.net.external_outputs))
        results = recurrent_net(
            model.net,
            step.net,
            [(input_t, prepared)],
            list(zip(before, firsts, strict=True)),
            dict(zip(before, after, strict=True)),
            timestep,
            self.name,
            [2 * self.get_output_state_index()] if outputs_with_grads is None else outputs_with_grads,
            forward_only=self.forward_only,
        )
        return self._prepare_output_sequence(model, results), results

    def _first_states(self, model: ModelHelper, given: Sequence[Any] | None) -> list[Any]:
        if given is None:
            with self._own_scope():
                given = create_states(self, model)
        states, names = as_blobs(given), self.get_state_names()
        if len(states) != len(names):
            raise ModelError(f"this cell needs {len(names)} initial states, not {len(states)}: {', '.join(names)}")
        return states

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        blobs = as_blob(input_t), seq_lengths and as_blob(seq_lengths), as_blobs(states), as_blob(timestep)
        extras = extra_inputs and [(as_blob(blob), size) for blob, size in extra_inputs]
        with self._step_scope():
            return self.apply_override(model, *blobs, extras)

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        """Add the operators of one step, and return the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_override or _apply")

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """Add what can be computed for all steps at once."""
        return input_blob

    def get_state_names(self) -> Sequence[str]:
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_state_names_override(self) -> Sequence[str]:
        raise NotImplementedError(f"{type(self).__name__} must define get_state_names_override or get_state_names")

    def get_output_state_index(self) -> int:
        return 0

    def get_output_dim(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define get_output_dim")

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        return state_outputs[2 * self.get_output_state_index()]


def create_states(cell: RNNCell, model: ModelHelper) -> Sequence[Any]:
    if cell.initializer is None:
        raise ModelError(f"a {type(cell).__name__} without an initializer needs initial_states")
    states: Sequence[Any] = cell.initializer.create_states(model)
    return states


class UnrolledCell(RNNCell):
    """Writes `T` copies of a cell that share its parameters. Unlike a loop, it takes longer to compile as T grows."""

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__()
        self.cell, self.T = cell, T

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Sequence[Any] | None = None,
        outputs_with_grads: Iterable[int] | None = None,
    ) -> tuple[Any, Sequence[Any]]:
        history = [self.cell._first_states(model, initial_states)]
        prepared, lengths = as_blob(self.cell.prepare_input(model, inputs)), seq_lengths and as_blob(seq_lengths)
        rows = [prepared + f"_timestep_{t}" for t in range(self.T)]
        model.net.Split(prepared, rows, axis=0)
        for t, row in enumerate(rows):
            with ParameterSharing({f"timestep_{t}": ""}), NameScope(f"timestep_{t}"):
                timestep = model.param_init_net.ConstantFill(
                    [], "timestep", shape=[1], value=t, dtype=TensorProto.INT32
                )
                history.append(self.cell._apply(model, row, lengths, history[-1], timestep))
        results = []
        for steps in zip(*history[1:], strict=True):
            name = BlobReference(str(steps[0]).replace("timestep_0/", "", 1) + "_concat")
            results += [model.net.Concat(steps, [name, name + "_info"], axis=0)[0], steps[-1]]
        return self.cell._prepare_output_sequence(model, results), results
