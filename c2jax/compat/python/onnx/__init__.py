"""`caffe2.python.onnx`. Its `frontend` and `backend` need the extra `export`."""
