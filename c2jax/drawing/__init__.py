"""Pictures of nets and of tensors.

`svg` draws a net for a notebook and needs no other package. `graphviz` and `patches` are what scripts know as
`net_drawer` and `visualize`. They import pydot and matplotlib only when they draw.
"""

from c2jax.drawing.svg import census, graph_html, net_html

__all__ = ["census", "graph_html", "net_html"]
