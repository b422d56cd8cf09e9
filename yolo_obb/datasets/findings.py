"""Records and reports what was repaired, skipped or unreadable in a dataset. No label is dropped without a finding."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from yolo_obb.utils import console

Kind = Literal["kept", "repaired", "skipped", "unreadable"]


class Finding(NamedTuple):
    """One problem in a dataset, and what was done about it."""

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


def format_location(file: str, line: int = 0) -> str:
    """Return `file:line`, or only the file if the line is not known."""
    return f"{file}:{line}" if line else file


def report(findings: Iterable[Finding], examples: int = 3) -> None:
    """Print one warning for each cause, with its count and its first few locations. Unreadable files come first."""
    places, max_causes = defaultdict(list), 10 * examples
    for finding in findings:
        places[finding.kind, finding.cause].append(finding.where)
    causes = sorted(places.items(), key=lambda entry: (entry[0][0] != "unreadable", -len(entry[1])))
    for (kind, cause), where in causes[:max_causes]:
        more = f" and {len(where) - examples} more" if len(where) > examples else ""
        console.warn(f"{len(where)} {kind}: {cause}: {', '.join(where[:examples])}{more}")
    if rest := causes[max_causes:]:
        console.warn(f"{sum(len(where) for _, where in rest)} more findings; `yolo-obb check` lists them all")


def report_shared(duplicates: list[dict[str, str]]) -> None:
    """Warn of images that are in several splits. `duplicates` is the result of `fingerprints.shared_images`."""
    by_splits = defaultdict(list)
    for copies in duplicates:
        by_splits[" and ".join(copies)].append(" = ".join(dict.fromkeys(copies.values())))
    for splits, examples in by_splits.items():
        console.warn(f"{len(examples)} images are in both {splits}, such as {examples[0]}")
