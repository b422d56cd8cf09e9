"""Maps a class name in a label file to one of a dataset's classes, to a group of them, or to an ignored region."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from yolo_obb.geometry.boxes import REGION, Array
from yolo_obb.utils.errors import InputError, nearest

REGION_NAME = "ignored-region"
_REGION_KEYS = {"ignoredregion", "ignoredregions", "dontcare"}
_SMALL = ["small-vehicle", "car", "van", "pickup"]
_LARGE = ["large-vehicle", "bus", "truck", "freight-car"]
# The coarse names of public datasets, and the classes that each includes. None includes two-wheelers.
_COARSE = {"vehicle": _SMALL + _LARGE, "smallvehicle": _SMALL, "largevehicle": _LARGE}


def class_key(name: str) -> str:
    """Normalise a class name, so that `Freight car`, `freight_car` and `freight-car` compare equal."""
    return re.sub(r'[\s,;"_-]', "", name).casefold()


def finer_classes(coarse_name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that a well-known coarse name, such as `vehicle`, includes."""
    keys = set(map(class_key, _COARSE.get(class_key(coarse_name), [])))
    return [number for number, name in enumerate(names) if class_key(name) in keys]


def covering_classes(coarse_name: str, names: Sequence[str]) -> list[int]:
    """Return `finer_classes`, or none if a label of that name could well be something that `names` lacks.

    With only `bus` in `names`, for example, a `large-vehicle` would teach that trucks are buses.
    """
    members = finer_classes(coarse_name, names)
    keys = {class_key(names[number]) for number in members}
    has_small, has_bus, has_truck = (
        bool(keys & {"car", "smallvehicle"}),
        "bus" in keys,
        bool(keys & {"truck", "freightcar"}),
    )
    is_covered = {
        "smallvehicle": has_small,
        "largevehicle": has_bus and has_truck,
        "vehicle": has_small and (has_bus or has_truck or "largevehicle" in keys),
    }
    return members if is_covered.get(class_key(coarse_name)) else []


@dataclass
class Classes:
    """A dataset's classes.

    A label's number is an index into `names` followed by `coarse`, or is `REGION`. A coarse label, such as `vehicle`,
    says only that the object is of one of several classes.
    """

    names: list[str]
    coarse: dict[str, list[int]] = field(default_factory=dict)  # the classes that each coarse label may be

    @property
    def label_names(self) -> list[str]:
        """The name of each label number. `REGION` is -1, so its name comes last."""
        return [*self.names, *self.coarse, REGION_NAME]

    @property
    def members(self) -> Array:
        """(label numbers, classes) bool: which classes a label of each number may be."""
        numbers = np.arange(len(self.names))
        groups = [*numbers, *self.coarse.values(), numbers]
        return np.array([np.isin(numbers, group) for group in groups])

    def number_of(self, name: str, members: list[int]) -> int:
        """Return the label number for a group of classes. A new group is added to `coarse` under `name`."""
        if len(members) == 1:
            return members[0]
        if members not in self.coarse.values():
            is_taken = name in self.names or name in self.coarse
            self.coarse["/".join(self.names[number] for number in members) if is_taken else name] = members
        return len(self.names) + list(self.coarse.values()).index(members)


class ClassLookup:
    """Call it with a class name to get the label number, or a string that says why the label is skipped."""

    def __init__(self, classes: Classes, aliases: dict[str, list[str]], ignore: list[str], origin: Path) -> None:
        self._classes, self._ignored = classes, set(map(class_key, ignore))
        self._aliases, self._regions = {}, set[str]()
        for alias, targets in aliases.items():
            if list(map(class_key, targets)) == [class_key(REGION_NAME)]:
                self._regions.add(class_key(alias))
                continue
            if unknown := [target for target in targets if not self._members(target)]:
                hint = nearest(unknown[0], classes.names)
                raise InputError(f"{origin}: aliases: '{unknown[0]}' is not in `names`. {hint}")
            self._aliases[class_key(alias)] = sorted({number for target in targets for number in self._members(target)})

    def __call__(self, name: str) -> int | str:
        key = class_key(name)
        if key in self._ignored:
            return f"class '{name:.60}' is under `ignore`"
        if key in self._regions:
            return REGION
        if members := self._aliases.get(key) or self._members(name):
            return self._classes.number_of(name, members)
        return REGION if key in _REGION_KEYS else f"class '{name:.60}' is not in `names`"

    def _members(self, name: str) -> list[int]:
        """Return the classes that a name stands for: by exact name, by `class_key`, or as a coarse name."""
        names = self._classes.names
        if name in names:
            return [names.index(name)]
        matches = [number for number, other in enumerate(names) if class_key(other) == class_key(name)]
        return matches[-1:] or covering_classes(name, names)
