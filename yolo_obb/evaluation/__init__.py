"""Scores detections against labels: `matching` pairs them, `metrics` computes AP, and `scoring` runs a whole split."""
