"""Write docs/operators.md from the registry. Run it from anywhere after adding or changing an operator."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import c2jax
from c2jax.ir.absent import ABSENT
from c2jax.ir.signature import REQUIRED, Signature
from c2jax.ir.table import OPERATORS
from c2jax.ops.aten.operator import aten_operators
from c2jax.ops.registry import Function, function_for, functions

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

Row = tuple[str, str, str, str, str, str]  # name, inputs, arguments, how it runs, gradient, result

LINKED: list[Row] = [
    (
        "ATen",
        "inputs...",
        "`operator`, and that operator's own",
        "either",
        "yes",
        "One of the [ATen operators](#aten-operators).",
    ),
    (
        "Do",
        "blobs..., scope",
        "`net`, `inner_blobs`, `outer_blobs_idx`",
        "either",
        "yes",
        "A subnet, run on renamed blobs.",
    ),
    (
        "Gradient",
        "xs..., ys..., dys...",
        "`forward`, `back=0`, `sparse=0`",
        "either",
        "yes",
        "The [gradient](gradients.md#the-gradient-operator) of any operator.",
    ),
    ("If", "condition, blobs...", "`then_net`, `else_net=None`", "either", "yes", "One of two subnets."),
    (
        "ONNXWhile",
        "trips, condition, carried...",
        "`body`, `has_trip_count=0`, `has_cond=0`",
        "either",
        "yes",
        "ONNX's Loop.",
    ),
    (
        "Python",
        "inputs...",
        "Those that `net.Python(f, grad_f)` writes",
        "host",
        "with `grad_f`",
        "A call of a Python function.",
    ),
    (
        "RecurrentNetwork",
        "sequences..., states..., parameters...",
        "`step_net`, and the links and aliases that `recurrent.recurrent_net` writes",
        "compiled",
        "yes",
        "A step net, scanned over time.",
    ),
    (
        "RecurrentNetworkBlobFetcher",
        "step_workspaces",
        "`prefix='rnn'`",
        "host",
        "no",
        "The blobs of each step of a RecurrentNetwork.",
    ),
    (
        "While",
        "condition, blobs...",
        "`loop_net`, `cond_net=None`",
        "either",
        "yes",
        "A subnet, repeated while the condition holds.",
    ),
]

# These are in `c2jax.io`, and declare only their arguments.
ON_BLOBS = {
    "Checkpoint": ("iteration, blobs...", "Save, on every `every`-th iteration."),
    "EstimateAllBlobSizes": ("", "Every blob's name, and about how many bytes Save would write for it."),
    "GetAllBlobNames": ("", "Every blob's name."),
    "Load": ("[readers...]", "Blobs read from databases."),
    "Print": ("x", "A line about x on standard error, or in a file."),
    "Save": ("blobs...", "The inputs, written to a database."),
    "Snapshot": ("iteration, blobs...", "Checkpoint's older name."),
    "Summarize": ("x", "The minimum, maximum, mean and standard deviation. It compiles unless `to_file` is set."),
}

INTRODUCTION = """\
# Operators

<!-- Written by scripts/operator_table.py. Change the code, then run that script. -->

Every operator type that Caffe2 1.10 registers is either in the first table or among the
[absent operators](#absent-operators). Gradient operators such as `ConvGradient` are not listed: each is
[answered by differentiating](gradients.md) its forward operator. [Differences](differences.md) says where an answer
departs from Caffe2's.

- **Inputs** in brackets are optional, and `...` marks one that repeats. An **argument** without a default is required.
- **Runs**: *compiled* operators join one XLA computation and work under `jit` and `vmap`. A *host* operator runs
  between computations, because it handles strings or files, or its result's shape depends on data. *Either* depends on
  the arguments, or for control flow on the subnets. A *constant* is data from the net and compiles nothing.
- **Gradient** says whether gradients pass through the operator to its float inputs.
- **Function** is the operator's name in `c2jax.ops`, where `help()` tells more.
"""

ATEN_INTRODUCTION = """\
## ATen operators

`ATen(operator="layer_norm", ...)` names a PyTorch operator. The net's arguments go by PyTorch's names, and its inputs
fill the remaining parameters in order. An argument that is not listed is an error, except for those that only choose an
engine or a way to store gradients, such as `cudnn_enable` and `sparse`. Errors and `c2jax inspect` name an operator
that is lacking as `ATen::svd`.

All have a gradient where their result is a float, though Caffe2's have none. `index` and `index_put` run on the host
when given a mask, except for `index_put` with one mask and one value.
"""


def arguments(defaults: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"`{name}`" if value is REQUIRED else f"`{name}={value!r}`" for name, value in defaults)


def arguments_of(signature: Signature) -> str:
    listed = arguments((name, parameter.default) for name, parameter in signature.arguments.items())
    return listed + (", and others" if signature.open_ended else "")


def registered(op: Function) -> Row:
    inputs = [p.name if p.default is REQUIRED else f"[{p.name}]" for p in op.signature.inputs]
    if op.signature.variadic:
        inputs[-1] = f"{op.signature.inputs[-1].name}..."
    traits = op.declared
    runs = (
        "constant" if traits.literal else "either" if callable(traits.host) else "host" if traits.host else "compiled"
    )
    gradient = "either" if callable(traits.differentiable) else "yes" if traits.differentiable else "no"
    summary = " ".join((inspect.getdoc(op.function) or "").split("\n\n")[0].split())
    return op.name, ", ".join(inputs), arguments_of(op.signature), runs, gradient, summary


def rows() -> Iterator[Row]:
    yield from LINKED
    for name, (inputs, summary) in ON_BLOBS.items():
        listed = arguments_of(OPERATORS[name].signature)
        yield name, inputs, listed, "either" if name == "Summarize" else "host", "no", summary
    for name, op in functions().items():
        module = op.function.__module__
        internal = name.startswith("c2jax::")
        if module.startswith("c2jax.") and module != "c2jax.runtime.custom" and not internal:  # nor a user's own
            yield registered(op)


def function_of(name: str) -> str:
    function = op.function if (op := function_for(name)) else None
    return next((f"`{public}`" for public, found in vars(c2jax.ops).items() if found is function and function), "")


def aten_rows() -> Iterator[tuple[str, str, str]]:
    alike: dict[tuple[str, str], list[str]] = {}
    for name, entry in sorted(aten_operators().items()):
        parameters = inspect.signature(entry.function).parameters.values()
        listed = arguments((p.name + "..." * (p.kind is p.VAR_POSITIONAL), p.default) for p in parameters)
        alike.setdefault((listed, "host" if entry.declared.host else "compiled"), []).append(f"`{name}`")
    return ((", ".join(names), *rest) for rest, names in alike.items())


def table(heading: str, body: Iterable[Sequence[str]]) -> str:
    columns = heading.split(", ")
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (columns, *body)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], ""])


def plain(text: str) -> str:
    """Prose in which Markdown finds no emphasis."""
    return "`".join(part if i % 2 else part.replace("*", r"\*") for i, part in enumerate(text.split("`")))


def page() -> str:
    ordered = sorted(rows(), key=lambda row: row[0].lower())
    present = [(name, function_of(name), *middle, plain(result)) for name, *middle, result in ordered]
    absent = [(", ".join(each.names.split()), each.reason, each.instead) for each in ABSENT]
    return "\n".join(
        [
            INTRODUCTION,
            table("Operator, Function, Inputs, Arguments, Runs, Gradient, Result", present),
            ATEN_INTRODUCTION,
            table("Operators, Parameters, Runs", aten_rows()),
            "## Absent operators\n\nThe error for each of these gives the same reason and advice.\n",
            table("Operators, Why, Instead", absent),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
