"""`caffe2.python.models`, where Caffe2 put downloaded models. Many scripts import it and read their files by path."""
