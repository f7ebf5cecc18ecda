"""The named workspaces, and which of them is current."""

from c2jax.compat.store import Store
from c2jax.errors import Error, listing
from c2jax.workspace import Workspace

stores: dict[str, Store] = {"default": Store()}
name = "default"


def store() -> Store:
    return stores[name]


def named(wanted: str) -> Store:
    if wanted not in stores:
        raise Error(f"There is no workspace {wanted!r}, only {listing(stores)}. SwitchWorkspace(name, True) adds one.")
    return stores[wanted]


def switch(to: str, create: bool = False) -> None:
    global name
    if create and to not in stores:
        stores[to] = Store()
    named(to)
    name = to


def snapshot() -> Workspace:
    """The current workspace's contents, as an immutable `c2jax.Workspace` that later runs leave as it is."""
    return store().snapshot()


def commit(workspace: Workspace) -> None:
    """Replace the current workspace's contents. Its created nets stay."""
    store().commit(Workspace(workspace))
