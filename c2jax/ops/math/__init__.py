"""Arithmetic, elementwise functions, matrix products, reductions, ranking and statistics."""
