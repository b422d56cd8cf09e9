"""`predict visualize=`: draws the feature maps of chosen rows of the network."""

from pathlib import Path

import torch
from torch import Tensor

from yolo_obb.config.architecture import IMAGE
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.drawing import feature_sheet
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.nn.deploy import fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils.errors import InputError, nearest


class FeatureMaps:
    """Draws the outputs of `rows`, which are names or numbers. With none, it draws the rows that the head reads."""

    def __init__(self, network: Network, rows: list[str], pipeline: Pipeline) -> None:
        self._network, self._pipeline = fold_for_inference(network), pipeline
        *body, head = network.architecture.rows
        self._titles = [f"row{number}_{row.name or row.module}" for number, row in enumerate(body)]
        numbers = {word: number for number, row in enumerate(body) for word in (str(number), row.name) if word}
        for word in rows:
            if word not in numbers:
                raise InputError(f"visualize={word}: no row before the head is called that. {nearest(word, numbers)}")
        self._outputs: dict[int, Tensor | list[Tensor]] = {}
        for number in {numbers[word] for word in rows} or {source for source, _ in head.sources} - {IMAGE}:
            keep = lambda module, inputs, output, number=number: self._outputs.update({number: output})  # noqa: E731
            self._network.rows[number].register_forward_hook(keep)

    @torch.inference_mode()
    def write(self, frame: Frame, zoom: float, folder: Path) -> None:
        """Write a picture of each feature map under `folder`. Of a tiled frame, only the first tile is drawn."""
        view = next(self._pipeline.views(frame, zoom))
        self._network.maps(torch.from_numpy(view.pixels)[None])
        for number, output in self._outputs.items():
            parts = {"": output} if isinstance(output, Tensor) else {f"_{i}": part for i, part in enumerate(output)}
            for ending, feature_map in parts.items():
                path = folder / "features" / frame.output_name / f"{self._titles[number]}{ending}.jpg"
                write_image(path, feature_sheet(view.pixels[..., ::-1].copy(), feature_map[0].numpy()))
