"""Several processes, on the CPU."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import read_table, run_python, write_file

from yolo_obb.checkpoints.native import read_tensors
from yolo_obb.datasets.synthetic import write_clip

GRADIENTS = """
from pathlib import Path
import torch
from helpers import calibrate, random_boxes, targets_of
from yolo_obb import config
from yolo_obb.utils import distributed
from yolo_obb.config.architecture import read_architecture
from yolo_obb.nn.graph import Network
from yolo_obb.training.trainer import Trainer

def gradients():
    found = {}
    for name in ("fastdet.yaml", "mldet-tiny.yaml", "lodet-0.5.yaml", "yolo26n-obb.yaml"):
        torch.manual_seed(0)
        network = Network(read_architecture(Path(name)).model_copy(update={"nc": 2}))
        images = torch.randint(256, (4, 96, 96, 3), dtype=torch.uint8)
        calibrate(network, torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(1)))
        labels = [random_boxes(count, 96, count, classes=2) for count in (9, 0, 4, 1)]
        own = slice(distributed.rank(), None, distributed.world_size())
        trainer = Trainer(network, config.Optimizer(amp=False), config.LossGains(), torch.device("cpu"))
        for module in network.modules():
            module.training = "Drop" not in type(module).__name__
        trainer.accumulate_gradients(images[own], targets_of(labels[own], 2), (1, 1))
        found[name] = torch.cat([tensor.grad.flatten() for tensor in network.parameters()])
        found[f"{name} statistics"] = torch.cat([tensor.flatten().float() for tensor in network.buffers()])
    return found

if __name__ == "__main__":
    torch.save(gradients(), f"rank{distributed.rank()}.pt")
"""


def torchrun(*words):
    program = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run([*program, *words], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def brief(few_scenes):
    return {"model": "fastdet.yaml", "data": few_scenes, "crop": 64, "batch": 4, "plots": False}


def test_gradients_equal_one_processs_on_the_joined_batch(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    torchrun(write_file("gradients.py", GRADIENTS))
    scope = {}
    exec(GRADIENTS, scope)
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    for name, alone in scope["gradients"]().items():
        assert first[name].equal(second[name])
        assert (first[name] - alone).norm() < 0.01 * alone.norm(), name


@pytest.mark.usefixtures("no_compiling")
def test_a_dead_rank_ends_the_job_and_it_resumes(command, brief):
    def kill_one_rank():
        while not Path("runs/train/exp/results.csv").exists():
            time.sleep(0.02)
        ranks = [child for child in psutil.Process().children() if "yolo_obb.modes.launching" in child.cmdline()]
        max(ranks, key=lambda child: child.environ()["RANK"]).kill()

    threading.Thread(target=kill_one_rank, daemon=True).start()
    assert "rank 1 ended with status" in command("train", 2, device="cpu,cpu", epochs=10_000, **brief).err
    assert not [child for child in psutil.Process().children() if "yolo_obb.modes.launching" in child.cmdline()]
    epochs = len(read_table("runs/train/exp/results.csv")) + 3
    command("train", resume=True, epochs=epochs - 1)
    printed = torchrun("-m", "yolo_obb", "train", "resume=True", f"epochs={epochs}", "json=True")
    assert len(printed.splitlines()) == 1
    assert [path.name for path in Path("runs/train").iterdir()] == ["exp"]
    assert [row["epoch"] for row in read_table("runs/train/exp/results.csv")] == [str(n + 1) for n in range(epochs)]


def test_the_ranks_end_with_their_launcher(brief):
    words = [f"{key}={value}" for key, value in (brief | {"device": "cpu,cpu", "epochs": 10_000}).items()]
    launcher = psutil.Popen([sys.executable, "-m", "yolo_obb", "train", *words])
    while len(ranks := launcher.children()) < 2:
        time.sleep(0.05)
    launcher.kill()
    _, alive = psutil.wait_procs(ranks, 5)
    assert [rank.status() for rank in alive if rank.is_running() and rank.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("mode", ["predict", "track"])
def test_sources_are_shared_out(mode, command):
    for name in "abc":
        write_clip(Path(f"in/{name}.mp4"), frames=8, height=128, width=160)
    alone = command(mode, source="in", project="alone").summary
    shared = command(mode, source="in", project="shared", device="cpu,cpu").summary
    assert (shared["frames"], shared["detections"]) == (24, alone["detections"])
    written = [sorted(path.relative_to(root) for path in Path(root).rglob("*")) for root in ("alone", "shared")]
    assert written[0] == written[1]
    for table in (path for path in written[0] if path.name == "detections.csv"):
        assert sorted(Path("shared", table).read_text().splitlines()) == sorted(
            Path("alone", table).read_text().splitlines()
        )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_forked_workers_change_nothing(brief):
    keys = brief | {"data": str(brief["data"]), "epochs": 2, "device": "cpu"}
    code = f"""
import sys
from yolo_obb import config
from yolo_obb.training import loading, run
del loading._load_in_threads
for workers in (0, 2):
    run.train_new(config.Train(workers=workers, name=str(workers), **{keys}))
"""
    run_python(code)
    torch.testing.assert_close(
        *(read_tensors(Path(f"runs/train/{n}/weights/last.safetensors")) for n in "02"), atol=0, rtol=0
    )
