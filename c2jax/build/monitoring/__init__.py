"""Watching a training run: its log, and operators that report on its blobs."""
