"""Losses and training. Its modules import PyTorch."""
