"""Input past these is refused at once. Each lies well above real use; docs/limits.md lists them."""

IMAGE_PIXELS = 2**30  # OpenCV's own. A georeferenced TIFF is read in windows, and has none.
TEXT_BYTES = 64 * 2**20  # one image's labels, or a list of images
COLLECTION_BYTES = 1024 * 2**20  # a JSON or XML file, which may label a whole dataset
YAML_BYTES = 2**20
YAML_EXPANDED = 2_000_000  # characters and values, with every alias written out
DESCRIPTION_BYTES = 2**20  # a model's rows, inside weights or an exported file
MODEL_ROWS = 1000
MODEL_REPEATS = 2000  # over all rows
MODEL_ARGUMENT = 2**14
MODEL_PARAMETERS = 250_000_000
MAP_VALUES = 2**25  # in one row's output, for an image of 128x128
