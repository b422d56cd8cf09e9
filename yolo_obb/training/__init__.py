"""Training: sampling and augmentation, the optimiser, the loop, and a run's files."""
