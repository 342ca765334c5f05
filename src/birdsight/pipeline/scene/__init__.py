"""Scene models: teaching them, and mapping with them. Only `teaching` imports PyTorch."""
