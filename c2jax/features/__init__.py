"""Nested batches, as layer models and the `Model`s made from them take them.

`layout` says which columns a batch has, as plain data that a saved model keeps. `unnesting` takes dictionaries, lists
of lists and tables apart into those columns, and `reading` checks them and casts them.
"""
