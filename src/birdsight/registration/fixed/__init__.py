"""Self-calibration of fixed cameras from the people that they share. `calibration.py` has the steps in order.

A place on the floor is a complex number x + iy. Evidence is a log-likelihood ratio, in nats. A constant marked "tuned"
was set by hand on the recordings and simulated scenes of docs/figures.md.
"""
