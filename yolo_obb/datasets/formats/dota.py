"""DOTA text: `x1 y1 ... x4 y4 class difficulty`, in pixels, after optional `key:value` header lines."""

import re
from collections.abc import Sequence
from pathlib import Path

from yolo_obb.datasets.findings import LabelError
from yolo_obb.datasets.formats.base import Label, parse_numbers
from yolo_obb.datasets.formats.per_image import PerImageReader, read_rows
from yolo_obb.geometry.boxes import Boxes

_ROW = "x1 y1 ... x4 y4 class difficulty"
_HEADER = re.compile(r"[^\W\d][\w ]*:.*")


class DotaReader(PerImageReader):
    suffix = ".txt"
    label_folders = ("labelTxt", "labelTxt-v1.0/labelTxt", "labelTxt-v1.0", "annfiles", "labels")

    def read(self, index: int, height: int, width: int) -> list[Label]:
        labels = []
        for line, fields in read_rows(self.paths[index]):
            if fields[0][0].isalpha() and _HEADER.fullmatch(" ".join(fields)):
                continue
            if len(fields) < 9 or (len(fields) == 9 and "." in fields[8] and fields[8].replace(".", "").isdecimal()):
                raise LabelError(f"has {len(fields)} columns and no class; a row is `{_ROW}`", line)
            flag = fields.pop() if len(fields) > 9 and fields[-1].replace(".", "", 1).isdecimal() else "0"
            labels.append(Label(" ".join(fields[8:]), parse_numbers(fields[:8], line), float(flag) > 0, line))
        return labels


def one_word(name: str) -> str:
    """Replace the separators in a name, so that it is one field of a row. It reads back as the same class."""
    return re.sub(r'[\s,;"]+', "_", name)


def write_labels(path: Path, boxes: Boxes, names: Sequence[str]) -> None:
    """Write one image's labels as DOTA text. An ignored label gets difficulty 1."""
    words = [one_word(name) for name in names]
    columns = boxes.corners.reshape(-1, 8).round(3).tolist(), boxes.classes.tolist(), boxes.ignored.tolist()
    rows = zip(*columns, strict=True)
    lines = [f"{' '.join(map(str, corners))} {words[index]} {flag:d}\n" for corners, index, flag in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines), "utf-8")
