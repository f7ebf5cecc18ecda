"""Names of blobs."""

from collections.abc import Callable
from itertools import chain, count, filterfalse
from typing import TYPE_CHECKING, Any

from c2jax.build.errors import NoSuchOperatorError
from c2jax.build.scopes import SEPARATOR, CurrentNameScope

if TYPE_CHECKING:
    from c2jax.build import net as nets


class BlobReference:
    """A blob's full name, to which no name scope applies. It equals, and hashes as, that name.

    One that knows its net adds operators to it: `x.Relu()` is `net.Relu([x])`.
    """

    def __init__(self, name: Any, net: "nets.Net | None" = None) -> None:
        self._name = _text(name)
        self._from_net = net
        self.meta: dict[str, Any] = {}

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | bytes | BlobReference) and self._name == _text(other)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets its name first, because its net may hold it in a dict, which hashes it."""
        return type(self), (self._name,), vars(self)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __add__(self, suffix: str) -> "BlobReference":
        return BlobReference(self._name + suffix, self._from_net)

    def __radd__(self, prefix: str) -> "BlobReference":
        return BlobReference(prefix + self._name, self._from_net)

    def Net(self) -> "nets.Net | None":
        return self._from_net

    def GetNameScope(self) -> str:
        return "".join(self._name.rpartition(SEPARATOR)[:2])

    def GetUnscopedName(self) -> str:
        return self._name.rpartition(SEPARATOR)[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if self._from_net is None:
            raise NoSuchOperatorError(f"Blob {self._name!r} belongs to no net. Write net.{op_type}([blob], ...).")
        add = getattr(self._from_net, op_type)

        def add_with_self_first(inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
            return add([self, *as_blobs([] if inputs is None else inputs)], *args, **kwargs)

        return add_with_self_first


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def free_name(stem: str, is_taken: Callable[[str], bool]) -> str:
    """The first of `stem`, `stem_auto_0`, `stem_auto_1` and so on that is not taken."""
    return next(filterfalse(is_taken, chain([stem], (f"{stem}_auto_{i}" for i in count()))))


def ScopedName(name: Any) -> str:
    return CurrentNameScope() + _text(name)


def ScopedBlobReference(name: Any, *args: Any, **kwargs: Any) -> BlobReference:
    return BlobReference(ScopedName(name), *args, **kwargs)


def as_blob(blob: Any, net: "nets.Net | None" = None) -> BlobReference:
    """A reference as it is, or a string under the current name scope."""
    if isinstance(blob, BlobReference):
        return blob
    if isinstance(blob, str | bytes):
        return ScopedBlobReference(blob, net)
    raise TypeError(f"A blob is named by a string or a BlobReference, not by a {type(blob).__name__}: {blob!r:.80}")


def as_blobs(blobs: Any, net: "nets.Net | None" = None) -> list[BlobReference]:
    """One blob or a list of them, as a list."""
    return [as_blob(blob, net) for blob in (blobs if isinstance(blobs, list | tuple) else [blobs])]
