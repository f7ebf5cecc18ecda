"""The checks behind Caffe2's test helpers: Hypothesis strategies, and the gradient and device checkers.

They work on the inputs that they are given, never on a script's workspace. Users' tests reach them through
`caffe2.python.hypothesis_test_util`, `gradient_checker` and `device_checker`. Only `strategies` needs Hypothesis.
"""
