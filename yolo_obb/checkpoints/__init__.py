"""Weights files: our own, and Ultralytics' checkpoints."""
