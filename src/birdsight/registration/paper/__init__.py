"""The graph-registration paper's own method, from the networks' outputs on. It needs no PyTorch, but takes tensors."""
