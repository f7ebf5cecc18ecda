"""Sparse features: embedding bags, segment reductions, and lists of ids that `lengths` divides among examples."""
