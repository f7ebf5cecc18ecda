"""Caffe2's file formats."""
