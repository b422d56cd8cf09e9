"""Builds new dataset folders from downloads and from other label formats. The source is never written to."""
