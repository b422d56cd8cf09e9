"""What a run needs to carry on: one file, so that its parts always belong to the same epoch."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from yolo_obb import files
from yolo_obb.errors import InputError, first_line

STATE_FILE = Path("weights", "resume.pt")


def save_state(folder: Path, state: dict[str, Any]) -> None:
    # Through memory, since torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    files.write(folder / STATE_FILE, buffer.getvalue())


def load_state(folder: Path) -> dict[str, Any]:
    path = folder / STATE_FILE
    if not path.is_file():
        raise InputError(f"resume=True: {path} does not exist")
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError) as error:
        raise InputError(f"{path}: is damaged, or holds more than tensors ({first_line(error):.100})") from error
