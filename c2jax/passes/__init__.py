"""Every optimisation, each a function from Graph to Graph that never changes an answer by more than rounding.

`pipeline` puts them in order. A pass that meets what it is for, and yet cannot apply, says why in the graph's `notes`.
"""
