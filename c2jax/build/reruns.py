"""Under IPython, a cell that runs again first takes back what it added to nets and models the last time.

A repeated call cannot be taken for a rerun, because a script may add one operator twice on purpose. So reruns are
told by the cell's id. Nothing is taken back until the cell first changes a builder, since an edited cell may now only
use the net that it once built. `tracked` finds the methods that do so, and puts a call of `edit` before each, which
snapshots the builder once for each run of a cell. Without IPython, `edit` does nothing.
"""

import sys
import time
import warnings
from collections.abc import Callable, MutableMapping
from copy import copy
from dataclasses import dataclass, field
from functools import cache, wraps
from inspect import isfunction
from typing import Any, TypeVar

from c2jax.proto import NetDef

_RUNS = "_cell_runs"  # the attribute in which a builder lists the runs that changed it, oldest first
_VERBS = "add append create_and_add create_param extend insert maybe_add next reroute set_input set_output"
"""How the names of the methods that change a builder start, whether they are in snake_case or in CamelCase."""

Builder = TypeVar("Builder", bound=type)


class Part:
    """Marks an object in which a builder keeps some of its attributes."""


class _Snapshot:
    """A builder's attributes. Containers are restored in place, because models share them."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.attributes = builder, dict(vars(builder))
        self.parts = {name: _Snapshot(value) for name, value in self.attributes.items() if isinstance(value, Part)}
        self.contents: dict[str, Any] = {
            name: dict(value) if isinstance(value, MutableMapping) else copy(value)
            for name, value in self.attributes.items()
            if isinstance(value, list | set | MutableMapping | NetDef)
        }

    def restore(self, after: "_Snapshot | None" = None, successor: Part | None = None) -> None:
        """A public attribute that is the same in `after` stays as it is now: users assign those themselves."""
        now = vars(self.builder)
        public = {name: value for name, value in vars(successor or self.builder).items() if not name.startswith("_")}
        kept = {k: v for k, v in public.items() if after and self.attributes.get(k) is after.attributes.get(k)}
        for name, part in self.parts.items():
            part.restore(after and after.parts[name], now[name])
        now.clear()
        now.update(self.attributes | kept)
        for name, content in self.contents.items():
            container = self.attributes[name]
            if isinstance(container, NetDef):
                container.CopyFrom(content)
            else:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(content)

    @property
    def nets(self) -> list[NetDef]:
        return [content for content in self.contents.values() if isinstance(content, NetDef)]


@dataclass(eq=False)
class _Run:
    """One run of a cell. Snapshots go by the builder's `id`."""

    cell: str | None = None
    text: str | None = None
    start: int = field(default_factory=time.monotonic_ns)
    before: dict[int, _Snapshot] = field(default_factory=dict)
    after: dict[int, _Snapshot] = field(default_factory=dict)
    taken_back: list["_Run"] = field(default_factory=list)
    undone: dict[int, _Snapshot] = field(default_factory=dict)  # the builders as they were until then

    def __deepcopy__(self, memo: Any) -> "_Run":
        """A copied builder shares the record of this run, but is not among the builders that it would restore."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled builder gets a blank run, and so leaves the snapshots behind."""
        return _Run, ()

    def named(self, info: Any) -> "_Run":
        """Where a front end sends no id, an edited cell cannot be told from a new one."""
        self.cell, self.text = info.cell_id or info.raw_cell, info.raw_cell
        return self

    def edit(self, builder: Any) -> None:
        if id(builder) in self.before:
            return
        for earlier in _runs(builder):
            if earlier.cell == self.cell and id(builder) in earlier.after:
                self._take_back(earlier)
                break
        self.before[id(builder)] = _Snapshot(builder)
        vars(builder)[_RUNS] = (*_runs(builder), self)

    def _take_back(self, earlier: "_Run") -> None:
        """Undoes an earlier run of this cell, and each later run that changed the same builders."""
        runs = [earlier]
        for run in runs:
            later = {other for each in run._standing().values() for other in _runs(each.builder)}
            runs += [other for other in later.difference(runs, [self]) if other.start > run.start]
        runs.sort(key=lambda run: -run.start)
        steps = [(run, key) for run in runs for key in reversed(run._standing()) if key not in self.before]
        self.undone = {key: _Snapshot(run.before[key].builder) for run, key in steps} | self.undone
        self.taken_back += runs
        for run, key in steps:
            run.before[key].restore(run.after.get(key))

    def _standing(self) -> dict[int, _Snapshot]:
        """The snapshots of the builders that still hold this run's changes."""
        return {key: each for key, each in self.before.items() if self in _runs(each.builder)}

    def finish(self) -> None:
        """If the cell built the same nets as last time, this puts back what later cells had added. Else it warns."""
        self.after = {key: _Snapshot(each.builder) for key, each in self.before.items()}
        runs, undone, self.taken_back, self.undone = self.taken_back, self.undone, [], {}
        own = [run for run in runs if run.cell == self.cell]
        if len(own) == len(runs):
            return
        last_time = {key: each.nets for run in own for key, each in run.after.items()}
        same_nets = all(each.nets == last_time.get(key) for key, each in self.after.items() if key in undone)
        if same_nets and all(run.text == self.text for run in own):
            for snapshot in undone.values():
                snapshot.restore()
        else:
            message = "This cell has changed, so what later cells added to its nets is gone. Run those cells again."
            warnings.warn_explicit(message, UserWarning, "c2jax", 0)


def _runs(builder: Any) -> tuple[_Run, ...]:
    return vars(builder).get(_RUNS, ())


@cache
def _running(shell: Any) -> list[_Run]:
    """The cells that are running now, innermost last: `%%capture` runs one inside another."""
    stack = [_Run()]  # this is first called from within a cell, which is named only when it ends

    def finish(result: Any) -> None:
        if stack and result:
            stack.pop().named(result.info).finish()

    shell.events.register("pre_run_cell", lambda info: stack.append(_Run().named(info)))
    shell.events.register("post_run_cell", finish)
    return stack


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def interactive() -> bool:
    """Whether code comes in cells, so that defining something again means replacing it."""
    return _shell() is not None


def edit(builder: Any) -> None:
    """Announces a change. A function calls this only if it reads a builder, or assigns to it, before adding to it."""
    if (shell := _shell()) and (stack := _running(shell)):
        stack[-1].edit(builder)


def tracked(cls: Builder) -> Builder:
    """Decorates a builder's class: its setters, and its methods that start with one of `_VERBS`, call `edit` first."""
    verbs = tuple(map(_letters, _VERBS.split()))
    for name, member in list(vars(cls).items()):
        if isinstance(member, property) and member.fset:
            setattr(cls, name, member.setter(_editing(member.fset)))
        elif isfunction(member) and _letters(name).startswith(verbs):
            setattr(cls, name, _editing(member))
    return cls


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def _editing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def editing(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        edit(self)
        return method(self, *args, **kwargs)

    return editing
