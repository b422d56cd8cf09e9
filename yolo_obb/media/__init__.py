"""Images and video: reading, drawing and writing."""
