"""Neural network layers: activations, convolution, pooling, normalization, recurrent cells, losses and decoders."""
