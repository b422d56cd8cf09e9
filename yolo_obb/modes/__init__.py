"""A file a mode. Each has `command(settings)`, which does what the command line does and returns its summary.

A summary lists under `unreadable` the inputs that could not be read.
"""
