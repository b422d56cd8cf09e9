"""The `YOLO` class: each mode as a method, with the command line's keys."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_obb import config, console, ranks
from yolo_obb.errors import InputError
from yolo_obb.inference.results import Result
from yolo_obb.loader import open_model, use_plugins

if TYPE_CHECKING:
    from yolo_obb.evaluation.metrics import Metrics

_ASKS_FOR_FILES = ("save", "save_txt", "save_crop", "save_dota", "visualize", "plots", "gates", "project", "name")


class YOLO:
    """Weights, a model YAML or an exported file; by default the bundled weights. Files are written only when asked."""

    def __init__(self, model: str | Path | None = None, plugins: str | Path | Sequence[str | Path] = ()) -> None:
        settings = config.Model.parse({"model": model, "plugins": plugins})
        use_plugins(settings.plugins)
        self._model, self._plugins = open_model(settings.model), settings.plugins

    def __repr__(self) -> str:
        return f"YOLO({str(self._model.name)!r})"

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self._model.metadata.names))

    def train(self, **keys: Any) -> "Metrics":
        """Train, and become the run's best weights. Returns their scores."""
        from yolo_obb.modes.train import train

        metrics = train(self._settings(config.Train, keys))
        self._model = open_model(Path(metrics["model"]))
        return metrics

    def val(self, **keys: Any) -> "Metrics":
        from yolo_obb.modes.val import validate

        return validate(self._model, self._settings(config.Val, {"plots": False} | keys), _asks_for_files(keys))

    def predict(self, source: Any = None, stream: bool = False, **keys: Any) -> list[Result] | Iterator[Result]:
        """A result for each frame. With `stream=True` they come one at a time, in constant memory."""
        from yolo_obb.modes.predict import Prediction

        settings = self._settings(config.Predict, {"source": source, "save": False} | keys)
        results = Prediction(self._model, settings, _asks_for_files(keys)).results()
        return results if stream else list(results)

    __call__ = predict

    def track(self, source: Any = None, stream: bool = False, **keys: Any) -> list[Result] | Iterator[Result]:
        """As `predict`, with `obb.id`. Tables and the report are written at the end, if any key asks for files."""
        from yolo_obb.modes.track import Tracking

        settings = self._settings(config.Track, {"source": source, "save": False} | keys)
        results = Tracking(self._model, settings, _asks_for_files(keys)).results()
        return results if stream else list(results)

    def export(self, **keys: Any) -> str:
        """Returns the path of the file."""
        from yolo_obb.modes.export import export

        return str(export(self._model, self._settings(config.Export, keys)))

    def benchmark(self, **keys: Any) -> dict[str, Any]:
        from yolo_obb.modes.benchmark import benchmark

        return benchmark(self._model, self._settings(config.Benchmark, keys))

    def info(self, **keys: Any) -> dict[str, Any]:
        from yolo_obb.modes.info import info

        return info(self._model, self._settings(config.Info, keys))

    @staticmethod
    def check(**keys: Any) -> dict[str, Any]:
        from yolo_obb.modes.check import check

        return check(_parsed(config.Check, {"plots": False} | keys), _asks_for_files(keys))

    @staticmethod
    def prepare(**keys: Any) -> dict[str, Any]:
        from yolo_obb.modes.prepare import command

        return command(_parsed(config.Prepare, keys))

    @staticmethod
    def demo(**keys: Any) -> dict[str, Any]:
        from yolo_obb.modes.demo import command

        return command(_parsed(config.Demo, keys))

    def _settings(self, mode: type[config.Settings], keys: dict[str, Any]) -> config.Settings:
        if "model" in keys:
            raise InputError("model=: pass the model to YOLO(), not to its methods")
        use_plugins(plugins := config.Model.parse({"plugins": keys.get("plugins", [])}).plugins)
        if issubclass(mode, config.Benchmark | config.Train):  # which may start other processes
            keys = keys | {"plugins": [*self._plugins, *plugins]}
        return _parsed(mode, keys | {"model": self._model.name})


def _parsed(mode: type[config.Settings], keys: dict[str, Any]) -> config.Settings:
    settings = mode.parse(keys)
    console.set_verbose(settings.verbose and not ranks.own())
    return settings


def _asks_for_files(keys: dict[str, Any]) -> bool:
    return any(keys.get(name) for name in _ASKS_FOR_FILES)
