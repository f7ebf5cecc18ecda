"""Readers, writers and datasets of `schema` records."""
