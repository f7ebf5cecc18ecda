"""Models of the first Caffe as Caffe2 nets. Messages come from the user's own `caffe_pb2`, which is never imported.

`models` walks a net, and finds the translator of each layer. Those are in `windows`, for convolution and pooling,
and in `layers`. They compute what Caffe computes, under the blob names that Caffe2's translator gives.
"""
