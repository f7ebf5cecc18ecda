"""What a model knows of each parameter, and how name scopes come to share parameters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.errors import ModelError
from c2jax.build.scopes import CurrentNameScope, setting

__all__ = ["ParameterInfo", "ParameterSharing", "ParameterTags"]

_redirects: ContextVar[Mapping[str, str]] = ContextVar("redirects", default=MappingProxyType({}))


class ParameterTags:
    """The kinds of parameter. Weights decay; computed parameters, such as running means, are not trained."""

    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"


@dataclass(eq=False)
class ParameterInfo:
    """One parameter. `blob_copy` maps a data type to the parameter's copy in that type."""

    param_id: int | None
    param: BlobReference
    key: Any = None
    shape: Sequence[int] | None = None
    length: int | None = None
    grad: Any = None
    blob_copy: Mapping[int, BlobReference] | None = None
    optimizer: Any = field(default=None, init=False)
    regularizer: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.blob = self.parameter = self.param
        self.name = str(self.param)
        self.size = None if self.shape is None else math.prod(self.shape)
        self.length = max(1, self.length or 1)

    def __str__(self) -> str:
        return self.name


def as_scope(name: str) -> str:
    """A name scope as the prefix of its blobs: `a` becomes `a/`, and the root stays empty."""
    return name if not name or name.endswith("/") else name + "/"


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, each key's scope uses the parameters of its value's. Both are relative to the current scope."""
    here = CurrentNameScope()
    added = {as_scope(here + user): as_scope(here + owner) for user, owner in shared_scopes.items()}
    for user, owner in added.items():
        if owner.startswith(user):
            raise ModelError(f"scope {user!r} cannot take its parameters from {owner!r}, which lies inside it")
    with setting(_redirects, {**_redirects.get(), **added}):
        yield


def parameter_name(name: str) -> str:
    """The full name of a parameter called `name` in the current scope, after sharing."""
    return _follow(CurrentNameScope(), _redirects.get()) + name


def _follow(scope: str, redirects: Mapping[str, str]) -> str:
    user = max((user for user in redirects if scope.startswith(user)), key=len, default=None)
    if user is None:
        return scope
    others = {key: owner for key, owner in redirects.items() if key != user}
    return _follow(redirects[user], others) + scope.removeprefix(user)
