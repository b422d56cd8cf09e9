"""Reads labelled data: `description` parses a dataset YAML, and `indexing` loads a split with a `formats` reader."""
