"""*UGV Swarm Multi-View Fusion Under Occlusion: A Graph-Based Calibration-Free Framework*, as `--method paper`.

`model` has the networks of §3.1, `propagation` Eq. 1 to 8 and §3.3, `loss` Eq. 9 to 14, `training` §4.2, and
`validation` §4.3. It learns from a scene's `labels` or from a finished run's.
"""
