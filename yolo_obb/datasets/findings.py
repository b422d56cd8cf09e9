"""What reading a dataset mended, left out or could not read. Nothing is dropped without one of these."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from yolo_obb.utils import console

Kind = Literal["kept", "repaired", "skipped", "unreadable"]


class Finding(NamedTuple):
    kind: Kind
    cause: str
    where: str  # a file, or file:line

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


class LabelError(Exception):
    """A label file that cannot be read without guessing."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.cause, self.line = cause, line


def place(file: str, line: int = 0) -> str:
    return f"{file}:{line}" if line else file


def report(findings: Iterable[Finding], examples: int = 3) -> None:
    """A line for each cause, with its count and its first places."""
    places = defaultdict(list)
    for finding in findings:
        places[finding.kind, finding.cause].append(finding.where)
    causes = sorted(places.items(), key=lambda entry: (entry[0][0] != "unreadable", -len(entry[1])))
    for (kind, cause), where in causes[: 10 * examples]:
        more = f" and {len(where) - examples} more" if len(where) > examples else ""
        console.warn(f"{len(where)} {kind}: {cause}: {', '.join(where[:examples])}{more}")
    if rest := causes[10 * examples :]:
        console.warn(f"{sum(len(where) for _, where in rest)} more findings; `yolo-obb check` lists them all")


def report_shared(shared: list[dict[str, str]]) -> None:
    """`shared` gives, for each picture that is in several splits, its file in each."""
    by_splits = defaultdict(list)
    for copies in shared:
        by_splits[" and ".join(copies)].append(" = ".join(dict.fromkeys(copies.values())))
    for splits, examples in by_splits.items():
        console.warn(f"{len(examples)} images are in both {splits}, such as {examples[0]}")
