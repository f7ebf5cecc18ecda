"""Where a run takes place: on one device, on a mesh, or on a mesh that spans several processes.

JAX's sharding makes the collectives. These modules say how blobs lie, and fold a net's replicas into one program.
"""
