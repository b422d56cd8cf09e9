"""A runtime a file. Each offers `inference.backend.Backend`."""
