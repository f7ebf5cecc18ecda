"""`caffe2.python.build`: how the library was built."""

CAFFE2_NO_OPERATOR_SCHEMA = False
build_options: dict[str, str] = {}
