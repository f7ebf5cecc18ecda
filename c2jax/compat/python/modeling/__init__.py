"""`caffe2.python.modeling`."""
