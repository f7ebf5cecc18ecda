"""The Flax module that models and layers both are."""

import dataclasses
from copy import copy
from typing import Any, Self

from flax import nnx

from c2jax.build import reruns
from c2jax.layers.parameters import Variables
from c2jax.layers.tags import InstantiationContext

_TABULATED = "_nnx_tabulate_id"  # `nnx.tabulate` sets it on each module of its own copy


class _Definition(reruns.Part):
    """What describes a net. Flax takes it as one static value, which is compared by identity and shared by copies."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(getattr(self, "name", ""))


class NetModule(nnx.Module):
    """A module whose mathematics is a net.

    Its variables, its submodules and its mode are ordinary Flax attributes. The rest describes the net: schemas, nets,
    NumPy constants and the way back to the model, which Flax would trace, copy or refuse. Those are delegated to one
    static attribute, `_definition`. A name that the class defines cannot be delegated, so Flax keeps it as well.
    """

    deterministic: bool
    """Flax's `train()` and `eval()` set it. It chooses between the operators of the train net and the eval net."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # not in `__init__`, since a layer may set attributes before it calls that
        vars(module).update(_definition=_Definition(), deterministic=False)
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        if name == _TABULATED:
            self._before_tabulate()
        if _is_data(value) or name in vars(self) or hasattr(type(self), name) or name == _TABULATED:
            super().__setattr__(name, value)
        else:
            setattr(self._definition, name, value)

    def __getattr__(self, name: str) -> Any:
        if name != "_definition" and name in vars(self._definition):
            return vars(self._definition)[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *vars(self._definition)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may have delegated a name that the class defines, whose default must not hide the stored value."""
        shadowed = {name: value for name, value in vars(state["_definition"]).items() if hasattr(type(self), name)}
        super().__setstate__(shadowed | state)

    def _revise(self) -> None:
        """Make `jit` trace anew, after a change to the net."""
        vars(self)["_definition"] = copy(self._definition)

    def _before_tabulate(self) -> None:
        """`nnx.tabulate` is about to put every public method under `jit`, so nets must be written now."""

    @property
    def _is_tabulated(self) -> bool:
        return _TABULATED in vars(self)

    def set_view(self, deterministic: bool | None = None) -> None:
        """The hook of `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic

    @property
    def _context(self) -> str:
        return InstantiationContext.EVAL if self.deterministic else InstantiationContext.TRAINING


def _is_data(value: Any) -> bool:
    """Whether Flax should see a value: it holds variables, or is marked by `nnx.data`, which returns a `Field`."""
    kinds = Variables | nnx.Variable | nnx.Module | dataclasses.Field
    return isinstance(value, kinds) and not isinstance(value, NetModule)
