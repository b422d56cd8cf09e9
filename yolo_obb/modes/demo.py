"""`demo`: runs the bundled weights on a source or a rendered clip, and writes every output."""

from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.datasets.synthetic import write_clip
from yolo_obb.media.listing import suffix
from yolo_obb.media.video import VIDEO_SUFFIXES
from yolo_obb.modes import predict, track
from yolo_obb.utils import console, files

_GATES = {"west": [160, 0, 160, 384], "east": [480, 0, 480, 384]}  # x1, y1, x2, y2 in the rendered clip


def command(settings: config.Demo) -> dict[str, Any]:
    keys: dict[str, Any] = {"project": Path("runs/demo"), "gsd": "auto"} | config.given(settings)
    if not settings.source:
        console.say("Rendering a clip. It is drawn, not filmed, so it says nothing of how real footage fares.")
        folder = files.ResultFolder(config.result_folder(settings, "demo"), settings.exist_ok).path
        write_clip(folder / "clip.mp4")
        keys |= {"source": folder / "clip.mp4", "gates": _GATES, "project": folder, "name": "track"}
    if suffix(str(keys["source"])) not in VIDEO_SUFFIXES:
        del keys["gsd"]
        return predict.command(config.Predict(**keys))
    summary = track.command(config.Track(**keys))
    video = Path(summary["save_dir"], f"{keys['source'].stem}.mp4")
    console.say(f"Watch {video}, and open {summary['clips'][0]['report']}")
    return summary | {"video": str(video)}
