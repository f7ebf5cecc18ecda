"""What only a CPU gets: the native kernels, and barriers around oneDNN's."""
