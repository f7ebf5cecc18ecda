"""What a run would do, as plain data and as text. `c2jax.runtime.explain` makes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

_MOST_SHOWN = 8  # inputs or outputs on one line. A loop over many layers reads all their weights


@dataclass(frozen=True)
class Typed:
    name: str
    type: str  # as in "float32[1,10]", or "?"

    def __str__(self) -> str:
        return f"{self.name} {self.type}"


@dataclass(frozen=True)
class Step:
    """A node of the graph after the passes."""

    index: int  # of the operator in the user's net that it stands for
    operator: str
    inputs: tuple[Typed, ...]
    outputs: tuple[Typed, ...]
    kernel: str
    subgraphs: Mapping[str, tuple[Step, ...] | Plan]  # a Plan where the subgraph is prepared apart

    def lines(self) -> Iterator[str]:
        outputs, inputs = map(_some, (self.outputs, self.inputs))
        yield f"{self.index:>4}  {outputs or '_'} = {self.operator}({inputs})  [{self.kernel}]"
        for name, body in self.subgraphs.items():
            yield f"        {name}:"
            yield from (f"        {line}" for each in _parts(body) for line in each.lines())


@dataclass(frozen=True)
class Stage:
    """A compiled segment, a node that runs on the host, or an operator that takes the whole workspace."""

    kind: Literal["compiled", "host", "workspace"]
    why: str  # the graph is cut here; nothing for a segment that only follows a stage of another kind
    details: tuple[str, ...]  # donation, padding and replicas
    steps: tuple[Step, ...]


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    target: str
    stages: tuple[Stage, ...]
    notes: Mapping[str, int]  # why an optimisation did not apply or a node would fail, and how often

    def lines(self) -> Iterator[str]:
        yield f"Plan of {self.name!r} for {self.target}"
        for number, stage in enumerate(self.stages, 1):
            yield f"Stage {number}, {stage.kind}{stage.why and ': '}{stage.why}"
            yield from (f"      {detail}" for detail in stage.details)
            yield from (line for step in stage.steps for line in step.lines())
        yield from (f"Note: {note}{f' ({count} times)' * (count > 1)}" for note, count in self.notes.items())

    def __repr__(self) -> str:
        """Names come from untrusted files, so control characters are spelt out."""
        return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in self.lines())


def _some(blobs: tuple[Typed, ...]) -> str:
    shown = blobs if len(blobs) <= _MOST_SHOWN + 1 else (*blobs[:_MOST_SHOWN], f"and {len(blobs) - _MOST_SHOWN} more")
    return ", ".join(map(str, shown))


def _parts(body: tuple[Step, ...] | Plan) -> tuple[Step | Plan, ...]:
    return (body,) if isinstance(body, Plan) else body
