"""How far apart two arrays of one shape are."""

import numpy as np

from c2jax.values import is_float

TOLERANCE = 1e-3  # of a blob's largest magnitude
_NOISE = 1e-6  # what rounding leaves of a sum that should be zero
_BLOCK = 2**20  # elements


def differences(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Each element's distance. NaN is at 0 from NaN and infinitely far from any number; unequal strings are at 1."""
    if ours.dtype.kind in "OSU" or theirs.dtype.kind in "OSU":
        return np.asarray(_as_bytes(ours) != _as_bytes(theirs), np.float64)
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(invalid="ignore"):
        apart = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    if not is_float(ours) and not is_float(theirs):  # large ids that float64 cannot tell apart
        apart = np.maximum(apart, 1)
    return np.where((ours == theirs) | (np.isnan(a) & np.isnan(b)), 0, apart)


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.size > _BLOCK:  # `differences` takes 40 bytes for each element
        a, b = ours.reshape(-1), theirs.reshape(-1)
        return max(distance(a[i : i + _BLOCK], b[i : i + _BLOCK]) for i in range(0, a.size, _BLOCK))
    return (
        0.0
        if ours.dtype == theirs.dtype and (ours == theirs).all()
        else float(differences(ours, theirs).max(initial=0))
    )


def allowed_difference(ours: np.ndarray, tolerance: float) -> float:
    """The most that still counts as agreement. Integers must be equal, but bytes may have rounded the other way."""
    if not tolerance or not (is_float(ours) or ours.dtype == np.uint8):
        return 0
    largest = float(np.abs(ours[np.isfinite(ours)]).max(initial=0))
    return max(tolerance * largest, _NOISE if is_float(ours) else largest > 1)


def agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    return ours.shape == theirs.shape and distance(ours, theirs) <= allowed_difference(ours, tolerance)


def _as_bytes(x: np.ndarray) -> np.ndarray:
    return np.char.encode(x) if x.dtype.kind == "U" else x.astype(np.bytes_)
