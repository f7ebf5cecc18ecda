"""The computations behind the operators: convolution, pooling, segments, row updates, boxes and quantization.

Others serve them: `precision`, `subnormals`, `clamp`, `ties` and `linear_maps` for numerics and gradients, `gather` for
host operators, `sharded_lookup` for meshes, `names` for profiles and plans, and `prng`.

A kernel takes arrays and plain numbers, and may choose its method by the run's `target`. It knows no NetDef and no
operator's arguments, and trusts its input: the operator that calls it does the checking.
"""
