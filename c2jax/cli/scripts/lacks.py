"""Looking up what scripts use. Only c2jax's own modules are imported for that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from c2jax import compat
from c2jax.build import BlobReference, Net
from c2jax.build.cnn import CNNModelHelper
from c2jax.build.net_builder import Operations
from c2jax.cli.scripts.sources import Place, read
from c2jax.cli.scripts.uses import Use, Uses
from c2jax.errors import Error, FormatError, near
from c2jax.ir import table
from c2jax.ir.absent import advice
from c2jax.proto import NetDef


@dataclass(frozen=True)
class Lack:
    kind: str  # "module", "name", "operator", or "file" for one that Python 3 cannot read
    name: str
    message: str
    optional: bool = False  # the script can do without it


def find_lacks(files: Sequence[Path]) -> dict[Lack, list[Place]]:
    """Each thing once, with all the places that use it."""
    compat.install()
    uses, found = Uses(), list[tuple[Lack, Place]]()
    scripts = []
    for file in files:
        try:
            source = read(file)
            scripts.append([(use, source.places[use.line - 1]) for use in uses.of(source.text)])
        except (FormatError, OSError, RecursionError) as error:
            message = f"{file} was not read. {getattr(error, 'strerror', None) or error}"
            found.append((Lack("file", str(file), message), Place(str(file), None, 1)))
        else:
            if source.syntax_error:
                place, why = source.syntax_error
                found.append((Lack("file", str(file), f"{file} is not valid Python 3: {why}"), place))
    found += [each for script in scripts for each in _lacks_of(script, uses)]
    places: dict[Lack, list[Place]] = {}
    for lack, place in sorted(dict.fromkeys(found), key=lambda pair: pair[1]):
        places.setdefault(lack, []).append(place)
    return places


def _lacks_of(script: Sequence[tuple[Use, Place]], uses: Uses) -> Iterator[tuple[Lack, Place]]:
    """What cannot be imported is listed where it is imported, and not again for each use."""
    not_imported = {_path_lack(use.name) for use, _ in script if use.what == "import"}
    names = {lack.name for lack in not_imported if lack}
    for use, place in script:
        if use.what in ("import", "attribute"):
            lack = _path_lack(use.name)
            is_repeat = lack and use.what == "attribute" and lack.name in names
            if lack and not is_repeat and lack.name not in uses.added:
                yield replace(lack, optional=use.optional), place
        elif not _has_operator(use, uses):
            message = f"c2jax has no operator {use.name}{advice(use.name, table.types())}."
            yield Lack("operator", use.name, message, use.optional), place


@cache
def _path_lack(path: str) -> Lack | None:
    """The first step of a dotted path that fails. Objects other than modules and classes are not looked into."""
    known, *steps = path.split(".")
    owner: object = import_module(known)
    for step in steps:
        if not isinstance(owner, ModuleType | type):
            break
        known = f"{known}.{step}"
        try:
            is_submodule = hasattr(owner, "__path__") and not hasattr(owner, step)
            owner = import_module(known) if is_submodule else getattr(owner, step)
        except (ImportError, Error) as error:
            package = getattr(error, "name", None)  # c2jax's own errors name none
            return Lack("module", known, f"{known} needs the package {package!r}." if package else str(error))
        except AttributeError as error:
            is_pythons = str(error).startswith(("module '", "type object '"))
            hint = near(step, [name for name in dir(owner) if not name.startswith("_")])
            return Lack("name", known, f"c2jax has no {known}{hint}." if is_pythons else str(error))
    return None


def _has_operator(use: Use, uses: Uses) -> bool:
    if table.find(use.name) or use.name in uses.added:
        return True
    if use.what == "operator":
        return False
    if any(hasattr(owner, use.name) for owner in (Net, CNNModelHelper, BlobReference, Operations, NetDef)):
        return True
    # A script often wraps an operator in a method of the same name, so only a guess yields to the script's methods.
    return use.what == "method" and (use.name in uses.methods or _is_layer(use.name))


def _is_layer(name: str) -> bool:
    from c2jax.layers.base import LAYERS  # only now, since Flax is slow to import

    return name in LAYERS
