"""What a gradient check found."""

from dataclasses import dataclass

from c2jax.display import html
from c2jax.ir.graph import Site

_COARSEST = 0.3  # a resolution beyond which agreement means nothing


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
class OperatorCheck:
    """How the gradient for one input of one operator fared, when that operator was checked alone."""

    site: Site
    input: BlobCheck
    precision: str | None = None  # the dtype that it computes in, if that is not float64
    resolution: float = 0.0  # the relative error that this precision may hide. `input.error` is what lies beyond it

    @property
    def is_undecided(self) -> bool:
        return self.resolution > _COARSEST

    def passes(self, tolerance: float) -> bool:
        return self.input.error <= tolerance and not self.is_undecided

    def verdict(self, tolerance: float) -> str:
        if self.input.error > tolerance:
            excuse = f"; that it computes in {self.precision} does not explain this" if self.precision else ""
            return f"wrong gradient for its input {self.input}{excuse}"
        cause = f"it computes in {self.precision}, a precision"
        if self.is_undecided:
            return f"{cause} too low for differences to tell its gradient for {self.input.name!r}"
        return f"{cause} at which its gradient for {self.input.name!r} agrees within {self.resolution + tolerance:.1g}"


@dataclass(frozen=True)
class GradientReport:
    """Blobs that passed in one probe together share its error. Those beside a culprit may be left out.

    `operators` are those that are at fault or compute in low precision, in the order in which they run.
    """

    blobs: tuple[BlobCheck, ...]
    tolerance: float
    operators: tuple[OperatorCheck, ...] = ()

    @property
    def worst(self) -> BlobCheck:
        return max(self.blobs, key=lambda blob: (blob.error, blob.entry is not None))

    @property
    def faults(self) -> tuple[OperatorCheck, ...]:
        """One for each input of an operator whose gradient is wrong."""
        return tuple(each for each in self.operators if each.input.error > self.tolerance)

    @property
    def ok(self) -> bool:
        return self.worst.error <= self.tolerance

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        operators = [f"  {each.site.describe()}: {each.verdict(self.tolerance)}" for each in self._shown]
        if self.ok and not operators:
            return f"{self._heading}. Worst: {self.worst}."
        if self.ok or self._is_undecided:
            return "\n".join([f"{self._heading}:", *operators])
        failed = [f"  {blob}" for blob in self._worst_first if blob.error > self.tolerance]
        culprits = ["At fault:", *operators] if operators else []
        return "\n".join([f"{self._heading}.", *culprits, "Blobs, worst first:", *failed])

    def _repr_html_(self) -> str:
        operators = [
            [each.site.type, f"{each.site.index} of {each.site.net!r}", _blobs(each.site), each.verdict(self.tolerance)]
            for each in self._shown
        ]
        blobs, failure = [], "unknown" if self._is_undecided else "FAILED"
        for blob in self._worst_first:
            result = "passed" if blob.error <= self.tolerance else failure
            entry = None if blob.entry is None else list(blob.entry)
            blobs.append([blob.name, result, f"{blob.error:.1e}", entry, blob.autodiff, blob.numeric])
        tables = [html.table(["Operator", "Index", "Blobs", "Finding"], operators)] if operators else []
        headings = ["Blob", "Result", "Relative error", "Entry", "Autodiff", "Differences"]
        return html.panel(self._heading, *tables, html.table(headings, blobs))

    @property
    def _heading(self) -> str:
        if self.ok:
            within = "as far as precision allows" if self.operators else f"within {self.tolerance:g}"
            return f"Gradients of {html.counted(len(self.blobs), 'blob')} agree with finite differences {within}"
        if self._is_undecided:
            return "Gradients cannot be checked here, and precision is the cause"
        return f"Gradients differ from finite differences by more than {self.tolerance:g}"

    @property
    def _is_undecided(self) -> bool:
        return not self.faults and not all(each.passes(self.tolerance) for each in self.operators)

    @property
    def _shown(self) -> tuple[OperatorCheck, ...]:
        """Beside a failure, an operator that passed would look like its cause."""
        failed = tuple(each for each in self.operators if not each.passes(self.tolerance))
        return self.operators if self.ok else self.faults or failed

    @property
    def _worst_first(self) -> list[BlobCheck]:
        return sorted(self.blobs, key=lambda blob: (-blob.error, blob.entry is None))


def _blobs(site: Site) -> str:
    return f"{', '.join(map(str, site.inputs))} → {', '.join(map(str, site.outputs))}"
