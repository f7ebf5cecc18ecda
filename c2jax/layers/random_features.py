"""Random projections that approximate a kernel. Their weights are trained only if they are given an optimizer."""

import math
from typing import Any

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.initializers import Fill, uniform
from c2jax.build.net import Net
from c2jax.build.schema import Scalar, Struct
from c2jax.layers.base import ModelLayer
from c2jax.layers.parameters import NoOptim


def _gaussian(std: float) -> Fill:
    return "GaussianFill", {"mean": 0.0, "std": float(std)}


class RandomFourierFeatures(ModelLayer):
    """`sqrt(2 / output_dims) * cos(x @ w.T + b)`, for a Gaussian kernel of width `sigma`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        sigma: float,
        w_init: Fill | None = None,
        b_init: Fill | None = None,
        name: str = "random_fourier_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        (inputs,) = self.input_floats(rank=1).dtype.shape
        self.require(sigma > 0 and output_dims > 0, "sigma and output_dims must be positive")
        phases = ("UniformFill", {"min": 0.0, "max": math.tau})
        self.w = self.create_param("w", [output_dims, inputs], w_init or _gaussian(1 / sigma), NoOptim)
        self.b = self.create_param("b", [output_dims], b_init or phases, NoOptim)
        self.output_dims, self.output_schema = output_dims, self.new_output((np.float32, output_dims))

    def add_ops(self, net: Net) -> None:
        waves = net.Cos(net.FC([self.input_record(), self.w, self.b]))
        net.Scale(waves, self.output_schema(), scale=math.sqrt(2 / self.output_dims))


class _ArcCosine(ModelLayer):
    def _projection(self, kind: str, field: str, scale: float, fills: Any, optimizers: Any) -> list[BlobReference]:
        """A weight and a bias for one input field. Those of the kind "fixed_rand" are global constants."""
        (inputs,) = self.input_floats(field, rank=1).dtype.shape
        self.require(scale > 0, f"a scale must be positive, not {scale}")
        std, shape = scale / math.sqrt(inputs), [self.output_dims, inputs]
        if kind == "fixed_rand":
            values = {"W": np.random.normal(0, std, shape), "b": np.random.uniform(-std / 2, std / 2, shape[0])}
            return [self.model.add_global_constant(f"{self.name}_{kind}_{end}", x) for end, x in values.items()]
        return [
            self.create_param(f"{kind}_w", shape, fills[0] or _gaussian(std), optimizers[0] or NoOptim),
            self.create_param(f"{kind}_b", shape[:1], fills[1] or uniform(std / 2), optimizers[1] or NoOptim),
        ]

    def _sizes(self, output_dims: int, s: int) -> None:
        self.require(output_dims > 0 and s >= 0, "output_dims must be positive, and s cannot be negative")
        self.output_dims, self.s = output_dims, s

    def _output(self, name: str) -> Any:
        """Caffe2 joins these blobs' names with an underscore."""
        return Scalar((np.float32, self.output_dims), self.model.net.NextBlob(f"{self.name}_{name}"))

    def _step(self, net: Net, z: BlobReference, output: BlobReference) -> BlobReference:
        """`z ** s` where z is positive, and otherwise 0. For s = 0 a softsign stands in, which has a gradient."""
        if self.s in (0, 1):
            return net.Relu(z if self.s else net.Softsign(z), output)
        return net.Mul([net.Relu(z), net.Pow(z, exponent=self.s - 1.0)], output)


class ArcCosineFeatureMap(_ArcCosine):
    """`max(x @ w.T + b, 0) ** s`, for the arc-cosine kernel of degree `s`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        s: int = 1,
        scale: float = 1.0,
        weight_init: Fill | None = None,
        bias_init: Fill | None = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        set_weight_as_global_constant: bool = False,
        initialize_output_schema: bool = True,
        name: str = "arc_cosine_feature_map",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._sizes(output_dims, s)
        kind = "fixed_rand" if set_weight_as_global_constant else "random"
        fills, optimizers = (weight_init, bias_init), (weight_optim, bias_optim)
        self.random_w, self.random_b = self._projection(kind, "", scale, fills, optimizers)
        if initialize_output_schema:
            self.output_schema = self._output("output")

    def add_ops(self, net: Net) -> None:
        self._step(net, net.FC([self.input_record(), self.random_w, self.random_b]), self.output_schema())


class SemiRandomFeatures(_ArcCosine):
    """`random`, an arc-cosine map, and `full`, its product with a learned projection.

    The input is one column for both, or such a pair from an earlier layer of this kind.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        s: int = 1,
        scale_random: float = 1.0,
        scale_learned: float = 1.0,
        weight_init_random: Fill | None = None,
        bias_init_random: Fill | None = None,
        weight_init_learned: Fill | None = None,
        bias_init_learned: Fill | None = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        set_weight_as_global_constant: bool = False,
        name: str = "semi_random_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._sizes(output_dims, s)
        self.paths = ("full", "random") if isinstance(self.input_record, Struct) else ("", "")
        kind, fills = (
            "fixed_rand" if set_weight_as_global_constant else "random",
            (weight_init_random, bias_init_random),
        )
        self.random_w, self.random_b = self._projection(kind, self.paths[1], scale_random, fills, (None, None))
        fills, optimizers = (weight_init_learned, bias_init_learned), (weight_optim, bias_optim)
        self.learned_w, self.learned_b = self._projection("learned", self.paths[0], scale_learned, fills, optimizers)
        self.output_schema = Struct(*((part, self._output(f"{part}_output")) for part in ("full", "random")))

    def add_ops(self, net: Net) -> None:
        full, random = (self.input_field(path)() for path in self.paths)
        learned = net.FC([full, self.learned_w, self.learned_b])
        gate = self._step(net, net.FC([random, self.random_w, self.random_b]), self.output_schema.random())
        net.Mul([gate, learned], self.output_schema.full())
