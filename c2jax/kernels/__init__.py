"""Ways to compute convolution, pooling and matrix products. Operators call these; they know no NetDef."""
