"""Plumbing that knows nothing of detection: errors, files, messages, the cache, threads and processes."""
