"""Scene models: SCFusion, trained on labels or on a run's own tracks. `model` and `labels` need no PyTorch."""
