"""Batches of images and video clips from the records of a database, for ImageInput and VideoInput.

`images` and `videos` each turn one record into arrays, with `records`, `pixels` and `frames`. `batches` runs either on
threads, a batch ahead of the net.
"""
