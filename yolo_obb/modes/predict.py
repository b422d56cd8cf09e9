"""`predict`: detects objects in images, videos and streams."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import Any

from yolo_obb import config
from yolo_obb.config import precedence
from yolo_obb.inference.outputs import Outputs, join_tables
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.inference.results import Result
from yolo_obb.loader import Model, open_model, open_pipeline, use_plugins
from yolo_obb.media.sources import Sources
from yolo_obb.modes.launching import is_needed, launch
from yolo_obb.modes.source_run import SourceRun, joined_summary
from yolo_obb.utils import distributed
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.prefetch import prefetch


def command(settings: config.Predict) -> dict[str, Any]:
    return launch("predict", settings) if is_needed(settings) else rank_command(settings)


def rank_command(settings: config.Predict) -> dict[str, Any]:
    """Predict on this rank's part of the sources, and return the summary of all ranks."""
    if settings.save_dota and distributed.world_size() > 1:
        raise InputError("save_dota=True merges the tiles of a scene, so needs one device")
    use_plugins(settings.plugins)
    job = Prediction(open_model(settings.model), settings, writes=True)
    summary = joined_summary(job.run())
    if distributed.world_size() > 1:
        join_tables(job.folder.path)
    return summary


class Prediction(SourceRun):
    """One run of `predict`. With `writes`, the results are also saved in the result folder."""

    settings: config.Predict
    pipeline: Pipeline

    def __init__(self, model: Model, settings: config.Predict, writes: bool) -> None:
        if settings.save_dota:  # a submission is scored, so it uses the low `conf` of `val`
            settings = precedence.with_defaults(settings, conf=config.Val().conf)
        super().__init__("predict", settings, Sources(settings.source, settings.vid_stride), writes)
        self.pipeline = open_pipeline(model, settings, for_scoring=settings.save_dota)
        self._features = None
        if settings.visualize:
            from yolo_obb.modes.visualize import FeatureMaps

            rows = settings.visualize if isinstance(settings.visualize, list) else []
            self._features = FeatureMaps(model.network, rows, self.pipeline)

    def _results(self) -> Generator[Result, None, None]:
        names, iou = self.pipeline.metadata.names, self.pipeline.iou if self.settings.save_dota else None
        results = self.pipeline(self.sources, self.sources.wants_low_latency)
        outputs, rank = None, distributed.rank()
        if self.writes and not self.sources.wants_low_latency:  # drawing and encoding then overlap the network
            results = prefetch(results)
        with ExitStack() as stack:
            for result in stack.enter_context(closing(results)):
                if self.writes:
                    # The outputs open at the first frame, so that a run with none leaves no folder.
                    outputs = outputs or stack.enter_context(Outputs(self.folder.path, self.settings, names, iou, rank))
                    outputs.write(result)
                if self._features and result.frame == 0:
                    self._features.write(result.input, result.zoom, self.folder.path)
                yield result
