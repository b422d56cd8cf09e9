"""The public Python API, as an editor and a reader see it."""

import inspect
from typing import get_args

import pytest

from yolo_obb import YOLO, config


@pytest.mark.parametrize("mode", config.MODES)
def test_each_method_declares_its_modes_keys_and_shows_an_example(mode):
    method = getattr(YOLO, mode)
    parameters = inspect.signature(method).parameters
    (hints,) = get_args(parameters["keys"].annotation)
    declared = {*hints.__annotations__, *parameters} - {"self", "keys", "stream"}
    assert declared == config.MODES[mode].model_fields.keys() - {"model"}
    assert f".{mode}(" in inspect.getdoc(method).partition("Example:")[2]


def test_each_training_key_is_in_one_group():
    groups = config.Sampling, config.Schedule, config.Optimizer, config.LossGains, config.Augmentation
    names = [name for group in groups for name in group.model_fields]
    assert len(names) == len(set(names))
    assert config.Schedule.select(config.Train(epochs=3, degrees=9)) == config.Schedule(epochs=3)
