"""From ONNX to Caffe2's nets. `importer` walks a graph, and the family modules hold its converters.

They add operators through a `writer`. `ssa` renames a net's blobs as ONNX needs them.
"""
