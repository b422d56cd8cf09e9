"""Keys, model YAML files and metadata. Imports nothing heavy, so that `--help` is instant.

Use the keys as `config.Train`, `config.Augmentation` and so on.
"""

from yolo_obb.config.modes import *  # noqa: F403
from yolo_obb.config.schema import *  # noqa: F403
from yolo_obb.config.training import *  # noqa: F403
