"""Rewrites of a NetDef that make it faster and never change an answer.

A pass takes a net in which no blob is written twice (see `single_assignment`), whose `external_output`
lists every blob that must survive, and the values of the blobs that are constant. It changes neither.
The passes in `fusion` and `transforms` take a net as its user wrote it instead, and keep its names.
"""
