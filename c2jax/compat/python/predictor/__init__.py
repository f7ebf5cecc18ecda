"""`caffe2.python.predictor`: writing a trained model to files, and reading it back."""
