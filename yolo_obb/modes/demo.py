from pathlib import Path
from typing import Any

from yolo_obb import config, console, files
from yolo_obb.datasets.synthetic import write_clip, write_dataset
from yolo_obb.modes import predict
from yolo_obb.modes.train import train


def command(settings: config.Demo) -> dict[str, Any]:
    folder = files.ResultFolder(config.result_folder(settings, "demo"), settings.exist_ok).path
    console.say(
        "Rendering aerial scenes and a clip. They are drawn, not filmed: the scores say nothing of real footage."
    )
    data = write_dataset(folder / "scenes")
    write_clip(folder / "clip.mp4")
    place: dict[str, Any] = {"project": folder, "exist_ok": True}
    metrics = train(config.Train(model=Path("mldet-tiny.yaml"), data=data, time=settings.time, name="train", **place))
    summary = predict.command(
        config.Predict(model=metrics["model"], source=folder / "clip.mp4", name="predict", **place)
    )
    video = Path(summary["save_dir"], "clip.mp4")
    console.say(f"Watch {video}")
    return summary | {"video": str(video), "model": metrics["model"], "mAP50": metrics.map50}
