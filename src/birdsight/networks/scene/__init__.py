"""SCFusion's network. Only `modules` imports PyTorch."""
