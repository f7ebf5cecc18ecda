"""Watching a training run: its log, summaries of its blobs, and its nets and plans as text."""
