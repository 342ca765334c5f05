"""Cameras that move, placed at each of their frames by EKF-SLAM with people as moving landmarks."""
