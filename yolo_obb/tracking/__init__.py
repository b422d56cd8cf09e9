"""From detections in video to identities, speeds, counts and a report."""
