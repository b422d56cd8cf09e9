import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from yolo_obb import YOLO, cli
from yolo_obb.datasets.synthetic import write_dataset
from yolo_obb.loader import runtimes
from yolo_obb.utils import console

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
pytest.register_assert_rewrite("helpers")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_OBB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("YOLO_OBB_DATASETS", raising=False)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not runtimes.uses_gpu("auto"):
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    console.set_verbose(True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A rendered dataset's YAML."""
    return write_dataset(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("few_scenes"), train=4, val=2, side=160)


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The folder of a run that has learnt the rendered scenes."""
    project = tmp_path_factory.mktemp("runs")
    YOLO("mldet-tiny.yaml").train(data=scenes, epochs=10, crop=96, val=False, device="cpu", project=project, name="run")
    return project / "run"


@pytest.fixture(scope="session")
def weights(trained):
    return trained / "weights" / "best.safetensors"


@pytest.fixture(scope="session")
def model(weights):
    return YOLO(weights)


@pytest.fixture
def no_compiling(monkeypatch):
    """The closing score of each brief run would spend seconds on compiling its weights."""
    monkeypatch.setattr(runtimes, "_compiled", lambda model, runtime, half: runtimes._in_pytorch(model, "cpu", False))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def summary(self):
        return json.loads(self.out)


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, with json=True, and demands an exit status."""

    def run(mode, status=0, **keys):
        capsys.readouterr()
        code = cli.main([mode, *(f"{name}={value}" for name, value in {"json": True, **keys}.items())])
        outcome = Outcome(code, *capsys.readouterr())
        assert code == status, outcome.err
        return outcome

    return run
