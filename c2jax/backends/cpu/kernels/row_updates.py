"""The sparse optimizers, which update some rows of their tables in place."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.kernels.ids import are_ids, by_name
from c2jax.backends.cpu.library import floats
from c2jax.ops.optim.optimizers import adam_correction
from c2jax.ops.optim.sparse_optimizers import decays_by_use

_NOT_FLOAT32 = ("indices", "iteration", "counter", "count")
_LEAST_SCATTERED = 8  # floats in a row; XLA scatters shorter ones faster


class _RowUpdate(Kernel):
    name = "row_update"

    def supports(self, *inputs: Any) -> bool:
        given = by_name(self.node, inputs)
        tensors = [x for name, x in given.items() if name not in _NOT_FLOAT32]
        rows = given["param"].shape[0]
        # The kernel takes a table's row size from its first axis, and XLA's scalar loop is the faster for rows of one.
        are_tables = all(x.shape[:1] == (rows,) for name, x in given.items() if name.startswith("moment"))
        return are_ids(given["indices"]) and are_float32(*tensors) and are_tables and given["param"].size > rows

    def launch(
        self, kernel: str, tables: Sequence[Array], given: dict[str, Any], with_steps: bool = False, **settings: Any
    ) -> Sequence[Array]:
        """The updated tables, and then perhaps the step that each id took."""
        ids, grad = given["indices"], given["grad"]
        count = (
            jnp.asarray(ids.size, np.int32) if given["count"] is None else given["count"] * (ids.size // ids.shape[0])
        )
        updated = {f"table{i}": table for i, table in enumerate(tables)}
        operands = {"ids": ids, "count": count, "grad": grad.reshape(ids.size, -1), "lr": given["lr"]}
        outputs: list[Any] = [*updated, *[floats(*grad.shape)] * with_steps]
        return self.library.launch(kernel, outputs, **updated, **operands, **settings)

    @property
    def rowwise(self) -> bool:
        return self.node.op.name.startswith("RowWise")

    def real(self, name: str) -> float:
        return float(self.arguments[name])

    def shares(self, name: str) -> tuple[float, float]:
        """What a moving average keeps, and what it takes."""
        return self.real(name), 1 - self.real(name)


@serves("SparseAdagrad", "RowWiseSparseAdagrad")
class Adagrad(_RowUpdate):
    def run(self, *inputs: Any) -> Sequence[Array]:
        given, decay = by_name(self.node, inputs), self.real("weight_decay")
        halflife = self.arguments.get("counter_halflife", 0)
        decays = decays_by_use(given["param"], given["indices"], given["lr"], given.get("counter"), decay, halflife)
        settings: dict[str, Any] = {"epsilon": self.real("epsilon"), "decay": decays or decay or None}
        return self.launch("sparse_adagrad", inputs[:2], given, rowwise=self.rowwise, **settings)


@serves("SparseAdam", "RowWiseSparseAdam")
class Adam(_RowUpdate):
    def run(self, *inputs: Any) -> Sequence[Array]:
        given, rectified = by_name(self.node, inputs), self.arguments.get("enableRAdam", False)
        correction, adaptive = adam_correction(given["iteration"], self.real("beta1"), self.real("beta2"), rectified)
        return self.launch(
            "sparse_adam",
            inputs[:3],
            given,
            with_steps=len(self.node.outputs) > 3,
            beta1=self.shares("beta1"),
            beta2=self.shares("beta2"),
            epsilon=self.real("epsilon"),
            correction=jnp.float32(correction),
            adaptive=jnp.float32(adaptive),
            rowwise=self.rowwise,
        )


@serves("SparseAdadelta")
class Adadelta(_RowUpdate):
    def run(self, *inputs: Any) -> Sequence[Array]:
        settings: dict[str, Any] = {"epsilon": self.real("epsilon"), "decay": self.shares("decay")}
        return self.launch("sparse_adadelta", inputs[:3], by_name(self.node, inputs), **settings)


@serves("SparseMomentumSGDUpdate")
class Momentum(_RowUpdate):
    def run(self, *inputs: Any) -> Sequence[Array]:
        given, settings = by_name(self.node, inputs), {"momentum": self.real("momentum")}
        tables, nesterov = (given["param"], given["moment"]), self.arguments["nesterov"]
        return self.launch("sparse_momentum", tables, given, with_steps=True, nesterov=nesterov, **settings)[::-1]


@serves("ScatterWeightedSum")
class ScatterWeightedSum(_RowUpdate):
    def run(self, *inputs: Any) -> Sequence[Array]:
        data, scale, ids, grad, lr, *more, count = inputs
        if more:
            pairs = zip([grad, *more[::2]], [lr, *more[1::2]], strict=True)
            grad, lr = sum(x.ravel() * weight.reshape(()) for x, weight in pairs), 1.0
        given = {"indices": ids, "grad": grad, "lr": lr, "count": count}
        return self.launch("scatter_weighted_sum", [data], given, scale=scale)

    def supports(self, *inputs: Any) -> bool:
        data, scale, ids, *pairs, _ = inputs
        return are_ids(ids) and are_float32(data, scale, *pairs) and data.size >= _LEAST_SCATTERED * data.shape[0]
