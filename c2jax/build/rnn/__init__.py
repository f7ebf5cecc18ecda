"""Writing recurrent nets: the operator, cells, stacks of cells and attention.

Blob names are Caffe2's, because checkpoints hold the parameters and scripts fetch the states.
"""
