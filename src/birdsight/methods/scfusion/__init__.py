"""Scene models: SCFusion, trained on labels or on a run's own tracks. `model` and `labels` need no PyTorch.

SCFusion's network. Only `modules` imports PyTorch.
Scene models: teaching them, and mapping with them. Only `teaching` imports PyTorch.
"""
