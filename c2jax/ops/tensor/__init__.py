"""Making, casting, reshaping, indexing and partitioning tensors, those of strings included."""
