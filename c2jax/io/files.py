"""Where the files that a net names are."""

from contextvars import ContextVar
from pathlib import Path

root_folder: ContextVar[str] = ContextVar("root_folder", default=".")


def locate(name: str, absolute_path: bool) -> Path:
    """As in Caffe2, even a name that starts with a slash lies in the root folder, unless `absolute_path` is set."""
    return Path(name if absolute_path else f"{root_folder.get()}/{name}")
