"""Data that outlives a run: datasets and their cursors, collectors, indexes and maps."""
