"""OpenVINO's own format, converted from the ONNX graph: a folder that holds model.xml and model.bin."""

from pathlib import Path

from yolo_obb.backends.openvino import MODEL_FILE, checksum, core, import_openvino
from yolo_obb.config.metadata import CHECKSUM_KEY, METADATA_KEY, Metadata


def write_openvino(folder: Path, graph: bytes, metadata: Metadata) -> None:
    openvino = import_openvino()
    model = core().read_model(graph)
    model.set_rt_info(metadata.model_dump_json(), METADATA_KEY)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        openvino.save_model(model, folder / MODEL_FILE, compress_to_fp16=False)
        model.set_rt_info(checksum(folder / MODEL_FILE), CHECKSUM_KEY)  # of the weights, which only saving lays out
        openvino.save_model(model, folder / MODEL_FILE, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(0, "could not be written; is the disk full?", str(folder / MODEL_FILE)) from error
