"""From detections to identities and smoothed paths. It knows nothing of gates, result files or reports."""
