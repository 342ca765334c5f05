"""Places cameras that move, at each of their frames: one Kalman filter over those cameras and the people."""
