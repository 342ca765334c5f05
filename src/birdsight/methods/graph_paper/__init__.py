"""Training of the graph-registration paper's two networks, and the measures that it is judged by.

The graph-registration paper's own method, from the networks' outputs on. It needs no PyTorch, but takes tensors.
"""
