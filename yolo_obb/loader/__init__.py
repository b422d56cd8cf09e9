"""From `model=` to a ready pipeline. Torch is imported only for a YAML, a GPU, or a graph that is not yet cached."""

from yolo_obb.loader.models import Model, describe, open_model, use_plugins
from yolo_obb.loader.runtimes import open_pipeline

__all__ = ["Model", "describe", "open_model", "open_pipeline", "use_plugins"]
