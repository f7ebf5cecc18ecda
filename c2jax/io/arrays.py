"""NumPy's `.npy` and `.npz` files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from c2jax.errors import BlobError, FormatError
from c2jax.io.atomic import replacing
from c2jax.values import Value, describe, is_strings


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))


def read_arrays(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array of a `.npy` file, or those of a `.npz` file by name, whatever the extension."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy, zipfile and each decompressor have errors of their own
            if "allow_pickle" in str(error):
                raise FormatError(
                    f"{path} holds pickled objects, which could run code. Save arrays of numbers or strings instead."
                ) from None
            raise FormatError(f"{path} is not a whole NumPy file ({error}). Save or copy it again.") from None
    if isinstance(arrays, dict) and not (arrays and all(isinstance(x, np.ndarray) for x in arrays.values())):
        raise FormatError(f"{path} is an archive, but not one of NumPy arrays. Write it with numpy.savez.")
    return arrays


def write_arrays(path: Path, blobs: Mapping[str, Value]) -> None:
    """Write a `.npz` file. `numpy.savez` would add an extension, and take a blob named "file" for its argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in blobs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _portable(name, value), allow_pickle=False)


def _portable(name: str, value: Value) -> np.ndarray:
    """A blob in a dtype that NumPy reads back with neither pickle nor JAX."""
    if isinstance(value, bytes) or is_strings(value):
        if any(text.endswith(b"\0") for text in np.asarray(value, object).flat):
            raise BlobError(f"A string in blob {name!r} ends in a zero byte, which NumPy would drop. Use a minidb.")
        return np.asarray(value, np.bytes_)
    if not hasattr(value, "dtype"):
        raise BlobError(f"Blob {name!r} is a {describe(value)}, which a .npz file cannot hold. Ask for other blobs.")
    return np.asarray(value, np.float32 if value.dtype == jnp.bfloat16 else None)
