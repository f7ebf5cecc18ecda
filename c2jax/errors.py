"""The errors that c2jax raises. All are `RuntimeError`s, as in Caffe2."""

import functools
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from types import TracebackType
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., Any])

# c2jax under both its names, and what it calls. Any other frame is the user's.
_LIBRARIES = frozenset({"c2jax", "caffe2", "jax", "jaxlib", "numpy", "google", *sys.stdlib_module_names})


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


def brief(function: F) -> F:
    """Mark an entry point. The traceback of a user's mistake below it keeps only the user's own frames.

    An exception that is no `Error` and passed through no code of the user's may be a bug in c2jax, so it stays whole.
    """

    @functools.wraps(function)
    def entry_point(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*args, **keywords)
        except Exception as error:
            if not _shorten(error):
                raise
            raise error  # JAX_TRACEBACK_FILTERING=off shows the frames of c2jax and JAX

    return cast(F, entry_point)


def _shorten(error: BaseException) -> bool:
    """Whether it did. A cause stays only if it has frames of the user's: an `Error` repeats what its cause says."""
    frames = _users_frames(error.__traceback__)
    if jax.config.jax_traceback_filtering == "off" or not (frames or isinstance(error, Error)):
        return False
    error.__traceback__ = frames
    if notes := getattr(error, "__notes__", None):
        error.__notes__ = [note for note in notes if "JAX_TRACEBACK_FILTERING" not in note]
    if isinstance(error, Error) and (cause := error.__cause__):
        while cause and not _users_frames(cause.__traceback__):
            cause = cause.__cause__
        error.__cause__ = cause if cause and _shorten(cause) else None
    if error.__context__ and not _users_frames(error.__context__.__traceback__):  # as when a failed run is repeated
        error.__suppress_context__ = True
    return True


def _users_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries, kept = [], None
    while traceback:
        entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
