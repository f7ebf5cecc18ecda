"""Tables and pictures of nets and tensors.

`html` makes the tables and `svg` the graphs that a notebook shows, with no other package. `shapes` finds the sizes in a
graph, and `models` puts it all together for a model. `graphviz` and `patches` are what scripts know as `net_drawer`
and `visualize`. They import pydot and matplotlib only when they draw.
"""
