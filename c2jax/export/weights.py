"""Weights alone, as safetensors or `.npz`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from c2jax.errors import BlobError, Error, listing
from c2jax.export.checking import Check, check_arrays
from c2jax.export.extras import import_extra
from c2jax.export.staging import staged
from c2jax.io.arrays import read_arrays, write_arrays
from c2jax.values import Int8Tensor, Value, is_strings


def export_npz(params: Mapping[str, Value], path: Path) -> Check:
    arrays = _arrays(params, strings=True)
    with staged(path) as temporary:
        write_arrays(temporary, arrays)
        return check_arrays(arrays, dict(read_arrays(temporary)), 0)


def export_safetensors(params: Mapping[str, Value], path: Path) -> Check:
    safetensors, arrays = import_extra("safetensors.numpy"), _arrays(params, strings=False)
    with staged(path) as temporary:
        try:
            safetensors.save_file(arrays, temporary)
        except import_extra("safetensors").SafetensorError as error:  # a full disk too
            raise Error(f"{path} was not written: {error}") from None
        return check_arrays(arrays, safetensors.load_file(temporary), 0)


def _arrays(params: Mapping[str, Value], *, strings: bool) -> dict[str, np.ndarray]:
    """A quantized weight `w` becomes `w`, `w#scale` and `w#zero_point`."""
    if not params:
        raise BlobError("The model has no weights to write. Name its init net or its checkpoint too.")
    if unfit := [name for name, x in params.items() if not hasattr(x, "shape") or (is_strings(x) and not strings)]:
        raise BlobError(f"The file cannot hold {listing(unfit)}, which are no arrays of numbers. Use --to minidb.")
    arrays: dict[str, Value] = {}
    for name, x in params.items():
        if isinstance(x, Int8Tensor):
            arrays |= {name: x.data, f"{name}#scale": np.float32(x.scale), f"{name}#zero_point": np.int32(x.zero_point)}
        else:
            arrays[name] = x
    return {name: np.asarray(x, order="C") for name, x in arrays.items()}
