"""An exported graph in ONNX Runtime, and the names in such a graph."""

import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from yolo_obb.config.metadata import CHECKSUM_KEY, METADATA_KEY, Metadata
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.utils.errors import InputError, first_line

INPUTS = ("images", "conf")
OUTPUTS = ("image", "corners", "scores")
STAGE_BORDER = "level"  # the name prefix of the tensors that pass from the score stage to the decode stage


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off. Its official builds otherwise report usage to Microsoft."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def open_session(graph: bytes) -> Any:
    """Load a serialised graph on the CPU."""
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    # Spinning threads would take the cores from those that read and write.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return import_onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxBackend(Backend):
    def __init__(self, graph: bytes, precision: str = "float32") -> None:
        self._session, self.description = open_session(graph), f"ONNX Runtime {precision}"

    def __call__(self, images: Array, conf: float) -> Candidates:
        return Candidates(*self._session.run(OUTPUTS, {INPUTS[0]: images, INPUTS[1]: np.array(conf, np.float32)}))


def read_metadata(path: Path) -> Metadata:
    """Read the metadata of an exported ONNX file, and verify its checksum."""
    import onnx

    try:
        model = onnx.load(path, load_external_data=False)
    except Exception as error:  # protobuf's, mostly
        raise InputError(f"{path}: is not a whole ONNX file ({first_line(error)})") from error
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if properties.get(CHECKSUM_KEY, actual := checksum(model)) != actual:
        raise InputError(f"{path}: is damaged, or was edited: its checksum does not match")
    return Metadata.from_json(properties.get(METADATA_KEY), path)


def checksum(model: Any) -> str:
    return f"{zlib.crc32(model.graph.SerializeToString()):08x}"
