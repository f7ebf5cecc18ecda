"""What the passes and the runtime may know about an operator."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Slots: TypeAlias = tuple[Any, ...]
"""Some inputs. A function declares them by name, position or slice, and a node's traits give their positions."""


@dataclass(frozen=True)
class Traits:
    static: Slots = ()
    """Inputs whose values decide a shape. They arrive as NumPy, and each new value compiles anew."""
    shape_outputs: tuple[int, ...] = ()
    """Outputs that depend on nothing but the shapes of the inputs and the values of the static ones."""
    host: bool = False
    """Runs between compiled segments, on NumPy inputs: strings, files, or a shape that depends on data."""
    literal: bool = False
    """Returns its arguments as NumPy data, so it needs no compiling."""
    random: bool = False
    """Takes a fresh PRNG `key`."""
    strings: bool = False
    """Only moves or matches elements, so it also serves string tensors, which it sees as uint32 codes."""
    elementwise: bool = False
    """Each output element comes from the input elements at its own position, whatever the layout."""
    ordered: bool = False
    """Its argument `order` says where the channels of its first input and output are, and affects nothing else."""
    wide: bool = False
    """Reads every bit of 64-bit integers, so it takes them whole even in JAX's 32-bit mode."""
    mixes: bool = False
    """Takes floats of different widths as they are, since it only hands some on, scales by them or reads shapes."""
    differentiable: bool = True
    constant: Slots = ()
    """Inputs for which a net gets no gradient operator: labels, statistics, a shape. Integers need no mention."""
    unsafe: bool = False
    """Runs code or touches files that the net names, so a `Model` refuses it."""
    lookup: Slots = ()
    """A table and the ids that pick its rows, such that `op(table, ids) == op(table[ids], arange(n))`."""
    ragged: Slots = ()
    """Inputs that share a first axis to which the runtime may add rows of padding. An operator in which
    those rows could leak into a real result takes `count`, the number of real rows, or None if all are."""
    ragged_outputs: tuple[int, ...] = ()
    """Outputs that have that axis too."""
    per_box: bool = False
    """That axis counts boxes, which differ in number from image to image, and each of which costs much work."""
    rowwise: bool = False
    """Each row of the first output comes from that row of the inputs, so padding that reaches it may pass.
    Weights are whole, as are operands that broadcast. `elementwise` implies this."""
    updates: Slots = ()
    """Inputs that Caffe2 changes without listing them as outputs. Their new values are returned first."""
    optional: Slots = ()
    """Inputs that arrive as None where their blob holds nothing yet."""
    resumes: str = ""
    """The blob that stands in where a net leaves out its last input, with "{}" for the name of its last output.
    It gives None if it does not exist yet. Unless it is an output, its new value is returned first."""

    # A function's signature tells these.
    weights: Slots = ()
    """Inputs that are annotated `Weight`."""
    rows: Slots = ()
    """The inputs of a `rowwise` operator, less its weights."""
    counted: bool = False
    """It takes `count`, so ragged inputs are what it expects."""

    # Only operators that are no plain function have these.
    block: bool = False
    """Its subgraphs read the outer blobs as they are, by name."""
    costly: bool = False
    """XLA would not merge a repeat of its work, so its pullback shares that work."""
    stateful: bool = False
    """Its node keeps Python state from one run to the next, so two nets must not share that node."""
    waits: bool = False
    """It may wait for another thread, so a script's workspace is free for others while it runs."""
    queues: bool = False
    """It uses a queue, and is kept apart from the operators around it, which may then run as one program."""
    transparent: bool = False
    """Its errors already say where they arose, and pass on as they are."""
