import gc
import threading
import weakref
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from helpers import boxes, iou_matrix, read_table, scored, write_blank, write_file, write_video, write_yaml

from yolo_obb import InputError, config
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.inference.outputs import Outputs
from yolo_obb.inference.results import Result
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.utils.prefetch import prefetch

SCENE, LABELS = Scene(5000, 250, 330).frame()
SMALL = SCENE[:64, :96].copy()


def ap50(labels, result):
    return scored([(labels, result.detections)], ["car", "truck"]).map50


def frame_times(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        return [frame.time for frame in container.decode(stream)], container.duration / av.time_base


@pytest.mark.parametrize("keys", [{"imgsz": 330}, {"imgsz": (250, 512)}, {"zoom": 1 / 3}])
def test_boxes_come_back_in_source_pixels(model, keys):
    (result,) = model(cv2.resize(SCENE, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC), **keys)
    assert ap50(LABELS.replace(corners=LABELS.corners * 3), result) > 0.8


def test_paths_arrays_and_pil_images_agree_and_nothing_is_written(model):
    write_image(Path("a.png"), SCENE)
    results = model.predict([Path("a.png"), SCENE, PIL.Image.open("a.png")], batch=1)
    assert len(results[0]) > 3
    assert all(np.array_equal(result.obb.xyxyxyxy, results[0].obb.xyxyxyxy) for result in results)
    assert [path.name for path in Path().iterdir()] == ["a.png"]


def test_batches_of_mixed_sizes_keep_their_order(model):
    images = [SCENE, SCENE[::-1], SCENE[:128], SCENE, SCENE[:, ::-1], SCENE[::-1]]
    for alone, batched in zip(model(images, runtime="onnx"), model(images, runtime="onnx", batch=2), strict=True):
        assert batched.obb.xyxyxyxy == pytest.approx(alone.obb.xyxyxyxy, abs=0.01)


def test_sixteen_equal_crowded_images_give_sixteen_equal_results(model):
    image = np.tile(SCENE, (3, 3, 1))[:704, :704]  # 30,492 candidates
    results = model([image] * 16, conf=0, max_det=10**6)
    assert len(results[0]) > 3000
    assert all(np.array_equal(result.obb.xyxyxyxy, results[0].obb.xyxyxyxy) for result in results)


def test_reaching_max_det_is_reported(command, weights):
    write_image(Path("a.png"), SCENE)
    outcome = command("predict", model=weights, source="a.png", max_det=2)
    assert "max_det=2" in outcome.err
    assert (outcome.summary["detections"], outcome.summary["capped_frames"]) == (2, 1)


def test_classes(model):
    assert set(model(SCENE)[0].obb.cls) == {0, 1}
    assert set(model(SCENE, classes="truck")[0].obb.cls) == set(model(SCENE, classes=[1])[0].obb.cls) == {1}
    with pytest.raises(InputError, match="Did you mean 'truck'"):
        model(SCENE, classes="truk")


def test_other_libraries_accept_a_result(model):
    import supervision

    (result,) = model(SCENE)
    for accepted in (result, result.to_ultralytics()):
        detections = supervision.Detections.from_ultralytics(accepted)
        assert iou_matrix(detections.data["xyxyxyxy"], result.obb.xyxyxyxy).diagonal() == pytest.approx(1, abs=1e-3)
        assert detections.data["class_name"].tolist() == [result.names[index] for index in result.obb.cls]


def test_a_folders_outputs_mirror_it_and_one_bad_file_costs_only_itself(command, weights):
    for name in ("a/1.png", "b/1.png", "b/1.JPG", "b/.hidden.png"):
        write_image(Path("in", name), SCENE)
    write_file("in/notes.txt", "not media")
    write_file("in/a/cut.jpg", Path("in/b/1.JPG").read_bytes()[:2000])
    outcome = command("predict", 1, model=weights, source="in", save_txt=True)
    assert "cut.jpg" in outcome.err
    written = {path.relative_to("runs/predict/exp").as_posix() for path in Path("runs").rglob("*.*")}
    assert written == {
        *("a/1.png", "b/1.png.png", "b/1.JPG.jpg", "detections.csv"),
        *("labels/a/1.txt", "labels/b/1.png.txt", "labels/b/1.JPG.txt"),
    }
    rows = [row for row in read_table("runs/predict/exp/detections.csv") if Path(row["source"]) == Path("in/a/1.png")]
    corners = np.array([[row[f"{axis}{n}"] for n in "1234" for axis in "xy"] for row in rows], float).reshape(-1, 4, 2)
    rebuilt = to_corners([[row[name] for name in ("cx", "cy", "length", "width", "angle_deg")] for row in rows])
    assert iou_matrix(corners, rebuilt).diagonal().min() > 0.99
    assert (iou_matrix(corners, LABELS.corners).max(1) > 0.5).mean() > 0.8
    assert command("predict", model=weights, source="in/*/1.png").summary["save_dir"].endswith("exp2")


def test_a_box_over_the_edge_gives_a_crop_and_labels_that_load_again(tmp_path):
    write_blank("images/a.jpg")
    frame = Frame(cv2.imread("images/a.jpg"), "=a.jpg", "a")
    settings = config.Predict(save=False, save_txt=True, save_conf=True, save_crop=True)
    with Outputs(tmp_path, settings, ["=../car"]) as outputs:
        outputs.write(Result(frame, boxes((5, 5, 40, 16, 30), scores=0.5), ["=../car"]))
    crop = cv2.imread("crops/=.._car/a_0.jpg")
    assert crop.shape == (16, 40, 3)
    assert crop[:, 25:].mean() == pytest.approx(90, abs=3)
    loaded = load_split(read_dataset(write_yaml("data.yaml", val="images", names=["car"])), "val")
    assert to_rectangles(loaded.boxes.corners)[0] == pytest.approx([5, 5, 40, 16, 30], abs=1e-3)
    (row,) = read_table("detections.csv")
    assert (row["source"], row["class"]) == ("'=a.jpg", "'=../car")


def test_vid_stride_keeps_the_sources_timing(model):
    write_video("clip.mp4", [SMALL] * 300)
    results = model.predict("clip.mp4", vid_stride=3, save=True)
    assert [result.frame for result in results] == list(range(0, 300, 3))
    assert results[-1].time_s == pytest.approx(9.910, abs=5e-4)
    times, duration = frame_times("runs/predict/exp/clip.mp4")
    assert times == pytest.approx([result.time_s for result in results], abs=1e-5)
    assert duration == pytest.approx(10.01, abs=1e-3)


def test_gaps_in_the_timestamps_are_kept(model):
    write_video("clip.mkv", [SMALL] * 5, rate=10, ticks=[3, 4, 5, 25, 26])
    expected = [0, 0.1, 0.2, 2.2, 2.3]
    assert [result.time_s for result in model.predict("clip.mkv", save=True)] == pytest.approx(expected)
    assert frame_times("runs/predict/exp/clip.mp4")[0] == pytest.approx(expected)


def test_an_interrupt_leaves_a_playable_video_and_a_whole_table(command, weights, monkeypatch):
    write_video("clip.mp4", [SCENE] * 30)
    write = Outputs.write

    def interrupted_at_the_tenth(outputs, result):
        if result.frame == 10:
            raise KeyboardInterrupt
        write(outputs, result)

    monkeypatch.setattr(Outputs, "write", interrupted_at_the_tenth)
    threads = threading.active_count()
    command("predict", 130, model=weights, source="clip.mp4")
    assert len(frame_times("runs/predict/exp/clip.mp4")[0]) == 10
    assert {row["frame"] for row in read_table("runs/predict/exp/detections.csv")} == set(map(str, range(10)))
    assert threading.active_count() == threads


def test_a_stream_holds_no_old_frames(model):
    write_video("clip.mp4", [SMALL] * 60)
    stream = model.predict("clip.mp4", stream=True, save=True)
    frames = [weakref.ref(next(stream).orig_img) for _ in range(50)]
    gc.collect()
    assert sum(frame() is not None for frame in frames) <= 2
    stream.close()


def test_a_stage_runs_only_a_little_ahead_and_passes_errors_on():
    made = []

    def numbers():
        for number in range(50):
            made.append(number)
            yield number
        raise ValueError("from the thread")

    with pytest.raises(ValueError, match="from the thread"):
        for expected, number in enumerate(prefetch(numbers(), depth=2)):
            assert number == expected >= len(made) - 4


def test_sources_are_never_overwritten(command, weights):
    write_image(Path("in/a.png"), SCENE)
    before = Path("in/a.png").read_bytes()
    assert "overwritten" in command("predict", 2, model=weights, source="in", project=".", name="in", exist_ok=True).err
    assert Path("in/a.png").read_bytes() == before


@pytest.mark.parametrize("name", ["missing.jpg", "empty.jpg", "empty.mp4", "notes.txt", "*.png", "folder"])
def test_a_source_that_gives_nothing_is_named(name, command, weights):
    for file in ("empty.jpg", "empty.mp4", "notes.txt", "folder/notes.txt"):
        write_file(file, "")
    assert name in command("predict", 2, model=weights, source=name).err
    assert not Path("runs").exists()


def test_visualize_draws_the_chosen_rows(command, weights):
    write_image(Path("a.png"), SCENE)
    command("predict", model=weights, source="a.png", visualize="4,out5")
    drawn = sorted(Path("runs/predict/exp/features/a").iterdir())
    assert [path.name for path in drawn] == ["row24_out5.jpg", "row4_c3.jpg"]
    assert cv2.imread(str(drawn[1])).std((0, 1)).min() > 10
    assert "Did you mean 'out5'" in command("predict", 2, model=weights, source="a.png", visualize="owt5").err
