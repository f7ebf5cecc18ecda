"""What scripts use that c2jax lacks, found without running or importing them.

`sources` finds and reads the files, `uses` lists what one takes from Caffe2, and `lacks` looks that up in c2jax.
`report` prints the result.
"""
