"""The one pipeline from frames to results, for val, predict and training."""
