"""Self-calibration of fixed cameras from the people that they share."""
