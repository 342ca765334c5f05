"""SCFusion: *Sparse BEV Fusion with Self-View Consistency for Multi-View Detection and Tracking*, the scene model.

`network` has Eq. 1 and 6 to 8, `projection` Eq. 2 to 5, and `loss` Eq. 9 to 11. It is trained on labels, or by `adapt`
on a run's own tracks. `mapper` runs it, under a `monitor`, and needs no PyTorch on a CPU.
"""
