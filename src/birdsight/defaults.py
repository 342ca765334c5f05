"""Defaults that `--help` shows, kept apart from the code that is slow to import."""

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
