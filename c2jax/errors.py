"""The errors that c2jax raises. All are `RuntimeError`s, as in Caffe2."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(RuntimeError):
    """The base of every error that c2jax raises on purpose."""


class FormatError(Error):
    """A file is empty, damaged, or not of the kind asked for."""


class BlobError(Error):
    """A blob is missing, was donated, or is not what its use needs."""


class MissingBlobError(BlobError, KeyError):
    """No blob has this name. It is a `KeyError` too, because a workspace is a mapping."""

    __str__ = RuntimeError.__str__


class DeviceError(Error):
    """A device is not there, or a blob or a net does not suit the mesh."""


class OperatorError(Error):
    """An operator cannot work with its inputs or arguments."""


class NeedsValuesError(OperatorError):
    """An operator finds that it cannot be traced on these shapes. The runtime then runs it on the host."""

    site: object = None  # of the outermost node that was being interpreted


class UnknownOperatorError(OperatorError):
    """A net holds operators that c2jax lacks."""


def near(name: str, known: Iterable[str]) -> str:
    """A hint such as " (did you mean 'Relu'?)", or nothing when no known name is close."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = [repr(by_lower[match]) for match in get_close_matches(name.lower(), by_lower, cutoff=0.7)]
    return f" (did you mean {' or '.join(matches)}?)" if matches else ""


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short after `most`."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + more
