"""Finding earlier training runs."""

from pathlib import Path

from yolo_obb.utils.errors import InputError
from yolo_obb.utils.files import PARTIAL
from yolo_obb.utils.reading import read_yaml

RUNS = Path("runs")


def newest_run(*roots: Path, holding: Path = Path("weights/last.safetensors")) -> Path:
    """Return the run whose file `holding` is the newest, under the first of `roots` that has any."""
    for root in roots:
        saved = [path for depth in ("*", "*/*") for path in root.glob(f"{depth}/{holding.as_posix()}")]
        if saved := [path for path in saved if not path.parents[1].name.endswith(PARTIAL)]:
            return max(saved, key=lambda path: path.stat().st_mtime_ns).parents[1]
    raise InputError(f"model= is missing, and there is no training run under {' or '.join(map(str, roots))}")


def best_weights(run: Path) -> Path:
    """Return a run's best weights, or its last if it has not been scored yet."""
    best = run / "weights" / "best.safetensors"
    return best if best.is_file() else best.with_name("last.safetensors")


def data_of(weights: Path) -> Path:
    """Return the dataset of the run whose `weights` folder holds the file."""
    folder = weights.absolute().parent
    settings = folder.parent / "args.yaml"
    data = read_yaml(settings).get("data") if settings.is_file() and folder.name == "weights" else None
    if not isinstance(data, str):
        raise InputError(f"data= is missing, and {weights} is not in a training run's folder, which would name it")
    return Path(data)
