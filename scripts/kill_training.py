"""Kills training at random moments, and checks that each run resumes to the weights of an unbroken one. Needs fork.

python scripts/kill_training.py [KILLS]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

from yolo_obb import YOLO, config
from yolo_obb.checkpoints.native import read_tensors
from yolo_obb.datasets.synthetic import write_dataset
from yolo_obb.modes.train import rank_command
from yolo_obb.utils import console


def train(**keys: object) -> None:
    rank_command(config.Train.parse(keys))


def main(kills: int) -> None:
    torch.set_num_threads(1)  # a process with a pool of threads cannot fork safely
    console.set_verbose(False)
    forking, chance = multiprocessing.get_context("fork"), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        data = write_dataset(Path(scratch, "data"), train=4, val=2, side=160)
        keys = {
            "model": "fastdet.yaml",
            "data": data,
            "crop": 64,
            "batch": 8,
            "epochs": 4,
            "plots": False,
            "device": "cpu",
        }
        for name in ("warm", "straight"):
            started = time.monotonic()
            train(project=scratch, name=name, **keys)
        seconds, expected = time.monotonic() - started, read_tensors(Path(scratch, "straight/weights/last.safetensors"))
        for kill in range(kills):
            place, folder = {"project": scratch, "name": f"killed{kill}"}, Path(scratch, f"killed{kill}")
            process = forking.Process(target=train, kwargs=keys | place)
            process.start()
            while not folder.exists() and process.is_alive():
                time.sleep(0.001)
            time.sleep(chance.uniform(0, seconds))
            process.kill()
            process.join()
            for weights in folder.glob("weights/*.safetensors"):
                assert YOLO(weights).names, weights
            train(resume=True, **place)
            torch.testing.assert_close(read_tensors(folder / "weights/last.safetensors"), expected, atol=0, rtol=0)
            assert not list(folder.glob("**/*.partial"))
    print(f"{kills} runs were killed, and each resumed to the unbroken run's weights")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
