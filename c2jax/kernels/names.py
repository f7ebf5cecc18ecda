"""Kernels that are alternatives to one another trace under a name, which profiles and plans show."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.extend.core import Jaxpr, JaxprEqn


@contextmanager
def kernel(name: str) -> Iterator[None]:
    """Also a decorator."""
    with jax.named_scope(f"kernel.{name}"):
        yield


def kernels_of(equation: JaxprEqn) -> list[str]:
    """The kernels that traced an equation, or the one that it differentiates, from the outermost in."""
    return re.findall(r"kernel\.(\w+)", str(equation.source_info.name_stack))


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """All of them, however deeply nested."""
    for equation in jaxpr.eqns:
        yield equation
        for param in equation.params.values():
            for each in param if isinstance(param, tuple) else [param]:
                if hasattr(each, "eqns"):
                    yield from equations(each)
