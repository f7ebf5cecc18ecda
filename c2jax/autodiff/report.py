"""What a gradient check found."""

from dataclasses import dataclass

from c2jax.display import html


@dataclass(frozen=True)
class BlobCheck:
    """How one blob's gradient fared. `entry`, if one was singled out, has the two values beside it."""

    name: str
    error: float  # relative
    entry: tuple[int, ...] | None = None
    autodiff: float | None = None
    numeric: float | None = None
    at_kink: bool = False  # it fails at the given inputs, though not near them

    def __str__(self) -> str:
        found = f"{self.name!r}, relative error {self.error:.1e}"
        if self.at_kink:
            return f"{found} at the given inputs but not near them; look for a tie, or a kink such as a zero"
        if self.entry is None:
            return found
        return f"{found}; at {list(self.entry)} autodiff gives {self.autodiff:.6g}, differences {self.numeric:.6g}"


@dataclass(frozen=True)
class GradientReport:
    """Blobs that passed in one probe together share its error. Those beside a culprit may be left out."""

    blobs: tuple[BlobCheck, ...]
    tolerance: float

    @property
    def worst(self) -> BlobCheck:
        return max(self.blobs, key=lambda blob: (blob.error, blob.entry is not None))

    @property
    def ok(self) -> bool:
        return self.worst.error <= self.tolerance

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            count = f"{len(self.blobs)} blob{'s' * (len(self.blobs) > 1)}"
            return f"Gradients of {count} agree with finite differences within {self.tolerance:g}. Worst: {self.worst}."
        failed = sorted((blob for blob in self.blobs if blob.error > self.tolerance), key=lambda blob: -blob.error)
        heading = f"Gradients differ from finite differences by more than {self.tolerance:g}. Worst first:"
        return "\n".join([heading, *(f"  {blob}" for blob in failed)])

    def _repr_html_(self) -> str:
        verdict = "agree with finite differences within" if self.ok else "differ from finite differences by more than"
        rows = []
        for blob in sorted(self.blobs, key=lambda blob: (-blob.error, blob.entry is None)):
            result = "passed" if blob.error <= self.tolerance else "FAILED"
            entry = None if blob.entry is None else list(blob.entry)
            rows.append([blob.name, result, f"{blob.error:.1e}", entry, blob.autodiff, blob.numeric])
        headings = ["Blob", "Result", "Relative error", "Entry", "Autodiff", "Differences"]
        return html.panel(f"Gradients {verdict} {self.tolerance:g}", html.table(headings, rows))
