"""The optional packages that exports need."""

from importlib import import_module
from types import ModuleType

from c2jax.errors import Error


def import_extra(module: str) -> ModuleType:
    """Import a module, or say how to install the package that it lacks."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise Error(f"This needs the package {error.name!r}. Install c2jax with its extra 'export'.") from None
