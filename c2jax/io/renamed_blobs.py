"""Opens checkpoints of the first release, whose builders named a few parameters otherwise than Caffe2's do.

The steps of a nameless GRU, MILSTM or layer-norm cell had no "/" in front, iDeep's replicas were named as a CPU's, and
attention's bias, which is always zero, was no parameter.
"""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from c2jax.values import Value, adopt


def former_names(names: Collection[str]) -> dict[str, str]:
    """Today's name by the former one, for those of a model's blobs that had another."""
    pairs = ((re.sub(r"^ideep_(?=\d+/)", "cpu_", re.sub(r"(^|/)/", r"\1", name)), name) for name in names)
    return {former: name for former, name in pairs if former not in names}


def under_todays_names(stored: Mapping[str, Value], formers: Mapping[str, str]) -> dict[str, Value]:
    moved = {former: name for former, name in formers.items() if name not in stored}
    return {moved.get(name, name): value for name, value in stored.items()}


def unsaved(names: Iterable[str]) -> dict[str, Value]:
    """Those of these parameters that an older checkpoint lacks."""
    return {name: adopt(np.zeros(1, np.float32)) for name in names if name.endswith("/attention_logits_b")}
