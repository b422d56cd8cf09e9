"""The `YOLO` class: each mode as a method, with the command line's keys."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from yolo_obb import config
from yolo_obb.config import hints
from yolo_obb.inference.results import Result
from yolo_obb.loader import open_model, use_plugins
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import InputError

if TYPE_CHECKING:
    from yolo_obb.evaluation.metrics import Metrics
    from yolo_obb.flight.result import Flight

_ASKS_FOR_FILES = ("save", "save_txt", "save_crop", "save_dota", "visualize", "plots", "gates", "project", "name")


class YOLO:
    """A model, with each mode of the command line as a method.

    The methods take the command line's keys, which `yolo-obb MODE --help` lists. `val`, `predict`, `track` and `check`
    write files only when a key asks for them. A mistake in a call or its input raises `InputError`.

    Args:
        model: Weights, a model YAML or an exported file. By default, the bundled weights.
        plugins: Python files that register your own blocks.

    Example:
        model = YOLO()
        (result,) = model("street.jpg")
        result.save("boxes.jpg")
    """

    def __init__(self, model: str | Path | None = None, plugins: hints.Paths = ()) -> None:
        settings = config.Model.parse({"model": model, "plugins": plugins})
        use_plugins(settings.plugins)
        self._model, self._plugins = open_model(settings.model), settings.plugins

    def __repr__(self) -> str:
        return f"YOLO({str(self._model.name)!r})"

    @property
    def names(self) -> dict[int, str]:
        """The class names, by class number.

        Example:
            print(model.names[result.obb.cls[0]])
        """
        return dict(enumerate(self._model.metadata.names))

    def train(self, **keys: Unpack[hints.TrainKeys]) -> "Metrics":
        """Train on `data`, and become the run's best weights.

        Returns:
            The scores of those weights on the `val` split. `metrics["model"]` is their path.

        Example:
            metrics = YOLO().train(data="cars.yaml", time=0.1)
        """
        from yolo_obb.modes.train import train

        metrics = train(self._settings(config.Train, keys))
        self._model = open_model(Path(metrics["model"]))
        return metrics

    def val(self, **keys: Unpack[hints.ValKeys]) -> "Metrics":
        """Score the model on a labelled split, with exact polygon IoU.

        Example:
            metrics = model.val(data="cars.yaml")
            print(metrics.map50, metrics.map)
        """
        from yolo_obb.modes.val import validate

        return validate(self._model, self._settings(config.Val, {"plots": False, **keys}), _asks_for_files(keys))

    @overload
    def predict(self, source: Any, stream: Literal[False] = ..., **keys: Unpack[hints.PredictKeys]) -> list[Result]: ...
    @overload
    def predict(self, source: Any, stream: bool, **keys: Unpack[hints.PredictKeys]) -> Iterator[Result]: ...
    def predict(
        self, source: Any = None, stream: bool = False, **keys: Unpack[hints.PredictKeys]
    ) -> list[Result] | Iterator[Result]:
        """Find objects. Calling the model does the same.

        Args:
            source: An image, video, GeoTIFF, folder, glob, camera or stream; a BGR array or PIL image; or a list.
            stream: Give the results one at a time, so that memory does not grow with a video's length.

        Returns:
            A `Result` for each image or frame.

        Example:
            for result in model.predict("flight.mp4", stream=True, conf=0.4):
                print(result.frame, result.obb.xywhr, result.obb.cls)
        """
        from yolo_obb.modes.predict import Prediction

        settings = self._settings(config.Predict, {"source": source, "save": False, **keys})
        results = Prediction(self._model, settings, _asks_for_files(keys)).results()
        return results if stream else list(results)

    __call__ = predict

    def track(
        self, source: Any = None, stream: bool = False, **keys: Unpack[hints.TrackKeys]
    ) -> list[Result] | Iterator[Result]:
        """As `predict`, with `obb.id`. Tables and the report are written at the end, if any key asks for files.

        For speeds, counts and vehicles, use `track_flight`.

        Example:
            for result in model.track("flight.mp4", stream=True):
                print(result.frame, result.obb.id, result.obb.xywhr)
        """
        from yolo_obb.modes.track import Tracking

        settings = self._settings(config.Track, {"source": source, "save": False, **keys})
        results = Tracking(self._model, settings, _asks_for_files(keys)).results()
        return results if stream else list(results)

    def track_flight(self, source: Any = None, **keys: Unpack[hints.TrackKeys]) -> "Flight":
        """Track one whole flight, and return its vehicles, speeds and counts. It keeps no frames in memory.

        It takes the keys of `track`, but `gates` alone writes no files. A flight in several videos needs `join=True`.

        Example:
            flight = model.track_flight("flight.mp4", gsd=0.05, gates={"north": [500, 150, 1500, 150]})
            print(flight.vehicles[0]["mean_speed_kmh"], flight.counts)
        """
        from yolo_obb.modes.track import Tracking

        settings = self._settings(config.Track, {"source": source, "save": False, **keys})
        job = Tracking(self._model, settings, _asks_for_files({**keys, "gates": None}), wants_flight=True)
        job.run()
        return job.flight

    def export(self, **keys: Unpack[hints.ExportKeys]) -> str:
        """Write the model for another runtime, and check the file against PyTorch.

        Returns:
            The path of the file, which `YOLO` opens.

        Example:
            exported = YOLO(model.export(format="onnx"))
        """
        from yolo_obb.modes.export import export

        return str(export(self._model, self._settings(config.Export, keys)))

    def benchmark(self, **keys: Unpack[hints.BenchmarkKeys]) -> dict[str, Any]:
        """Time the model on each installed runtime. With `data`, score it too.

        Returns:
            `runtimes`: a row for each, with `latency_ms`, `frames_a_second` and `memory_mb`.

        Example:
            fastest = min(model.benchmark()["runtimes"], key=lambda row: row["latency_ms"])
        """
        from yolo_obb.modes.benchmark import benchmark

        return benchmark(self._model, self._settings(config.Benchmark, keys))

    def info(self, **keys: Unpack[hints.InfoKeys]) -> dict[str, Any]:
        """List the model's rows, and count its parameters and GFLOPs.

        Example:
            print(YOLO("mldet.yaml").info(nc=5)["parameters"])
        """
        from yolo_obb.modes.info import info

        return info(self._model, self._settings(config.Info, keys))

    @staticmethod
    def check(**keys: Unpack[hints.CheckKeys]) -> dict[str, Any]:
        """Read a dataset, and report its counts and whatever had to be repaired or skipped.

        Example:
            print(YOLO.check(data="cars.yaml")["splits"]["train"]["objects"])
        """
        from yolo_obb.modes.check import check

        return check(_parsed(config.Check, {"plots": False, **keys}), _asks_for_files(keys))

    @staticmethod
    def prepare(**keys: Unpack[hints.PrepareKeys]) -> dict[str, Any]:
        """Convert or tile a dataset, or build a bundled one from its download.

        Example:
            tiled_yaml = YOLO.prepare(data="scenes.yaml", tile=1024)["data"]
        """
        from yolo_obb.modes.prepare import command

        return command(_parsed(config.Prepare, keys))

    @staticmethod
    def demo(**keys: Unpack[hints.DemoKeys]) -> dict[str, Any]:
        """Run the bundled weights on `source`, or on a rendered clip, and write every output.

        Example:
            print(YOLO.demo()["video"])
        """
        from yolo_obb.modes.demo import command

        return command(_parsed(config.Demo, keys))

    def _settings(self, mode: type[config.Settings], keys: Mapping[str, Any]) -> config.Settings:
        if "model" in keys:
            raise InputError("model=: pass the model to YOLO(), not to its methods")
        use_plugins(plugins := config.Model.parse({"plugins": keys.get("plugins", [])}).plugins)
        if issubclass(mode, config.Benchmark | config.Train):  # which may start other processes
            keys = {**keys, "plugins": [*self._plugins, *plugins]}
        return _parsed(mode, {**keys, "model": self._model.name})


def _parsed(mode: type[config.Settings], keys: Mapping[str, Any]) -> config.Settings:
    settings = mode.parse(keys)
    console.set_verbose(settings.verbose and not distributed.rank())
    return settings


def _asks_for_files(keys: Mapping[str, Any]) -> bool:
    return any(keys.get(name) for name in _ASKS_FOR_FILES)
