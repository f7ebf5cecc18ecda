"""The Flax module that models and layers both are."""

from copy import copy
from typing import Any, Self

from flax import nnx

from c2jax.build import reruns
from c2jax.layers.parameters import Variables
from c2jax.layers.tags import InstantiationContext


class _Definition(reruns.Part):
    """Attributes that Flax takes as one static value, which is compared by identity and shared by copies."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(getattr(self, "name", ""))


class NetModule(nnx.Module):
    """A module whose mathematics is a net.

    Flax sees its variables, its submodules and its mode. Whatever else it is given describes the net: schemas,
    blobs, lists and the way back to the model, which Flax could neither hash nor copy.
    """

    deterministic: bool
    """Flax's `train()` and `eval()` set it. It chooses between the operators of the train net and the eval net."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(_definition=_Definition(), deterministic=False)
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        holds_arrays = isinstance(value, Variables | nnx.Variable | nnx.Module) and not isinstance(value, NetModule)
        if holds_arrays or name in vars(self) or isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
        else:
            setattr(self._definition, name, value)

    def __getattribute__(self, name: str) -> Any:
        described = getattr(super().__getattribute__("__dict__").get("_definition"), "__dict__", {})
        return described[name] if name in described else super().__getattribute__(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *vars(self._definition)})

    def _revise(self) -> None:
        """Make `jit` trace anew, after a change to the net."""
        vars(self)["_definition"] = copy(self._definition)

    def set_view(self, deterministic: bool | None = None) -> None:
        """The hook of `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic

    @property
    def _context(self) -> str:
        return InstantiationContext.EVAL if self.deterministic else InstantiationContext.TRAINING
