"""Labelled data: the dataset YAML, a reader a format, the index of a split, and rendered scenes."""
