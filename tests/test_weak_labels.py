"""Upright boxes, coarse classes, ignored regions, and several datasets in one run."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import boxes, iou_matrix, load, scored, tags, voc_xml, write_blank, write_file, write_yaml

from yolo_obb import YOLO, InputError, config
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.classes import Classes
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.evaluation.scoring import pair_classes
from yolo_obb.geometry.boxes import REGION, Boxes
from yolo_obb.geometry.rectangles import to_rectangles, upright_boxes, upright_hulls
from yolo_obb.nn.heads.anchor_free import OBB26
from yolo_obb.nn.heads.csl import CSLHead
from yolo_obb.nn.heads.direct import DirectOBB, DirectSoftmaxOBB
from yolo_obb.nn.heads.dsc import DSCHead
from yolo_obb.nn.heads.upright_labels import inscribed_rectangles, orient_targets
from yolo_obb.training.appearance import simulate_night
from yolo_obb.training.augment import Sample, crop_labels
from yolo_obb.training.batches import Batches, BatchIndex, to_targets
from yolo_obb.training.images import TrainingImages

FIVE = ["car", "van", "bus", "truck", "motorcycle"]
HEAVY = Classes(["car", "bus", "truck"], {"heavy": [1, 2]})
HEADS = {
    "direct": lambda: DirectOBB([16], [8], 3, split=2),
    "softmax": lambda: DirectSoftmaxOBB([16], [8], 3, split=2),
    "csl": lambda: CSLHead([16], [8], 3),
    "dsc": lambda: DSCHead([16], [8], 3),
    "anchor-free": lambda: OBB26([16], [8], SimpleNamespace(rows=[], reg_max=1), 3),
}


def hulls(labels):
    return labels.replace(corners=upright_boxes(labels.corners), upright=np.ones(len(labels), bool))


def write_set(folder, names, labels, images=1, **keys):
    for number in range(images):
        write_blank(f"{folder}/images/{number}.png", 128, 160)
        write_labels(Path(f"{folder}/labels/{number}.txt"), labels, 128, 160)
    return write_yaml(f"{folder}/data.yaml", **{"train": "images", "val": "images", "names": names} | keys)


def batches_of(data, **keys):
    dataset, settings = read_dataset(data), config.Train(imgsz="native", crop=128, mosaic=0, **keys)
    images = TrainingImages(load_split(dataset, "train"), settings, dataset.keys.datasets)
    return Batches(images, settings, Metadata(architecture={}, names=dataset.names, stride=32))


# Reading


def test_visdrone_text_gives_upright_boxes_and_regions():
    write_blank("images/a.jpg")
    rows = [
        "10,20,40,30,1,4,0,1",
        "100,100,200,90,0,0,0,0",
        "300,20,9,20,1,10,0,0,",
        "400,20,9,20,1,1,0,0",
        "5,300,30,30,0,11,0,0",
    ]
    write_file("annotations/a.txt", "\r\n".join(rows))
    labels = load(format="visdrone", names=FIVE).boxes
    assert labels.classes.tolist() == [0, REGION, 4, REGION] and labels.ignored.tolist() == [False, True, False, True]
    assert upright_hulls(labels.corners)[0].tolist() == [10, 20, 50, 50] and labels.upright.all()
    assert load(format="visdrone", names=["motor"]).counts() == {"motor": 1}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.1 0.1", "has 5 columns"),
        ("1,7,10,20,40,30,1,4,0,0", "has 10 columns"),
        ("10,20,40,30,1,12,0,0", "category from 0 to 11"),
        ("10,20,40,30,0.7,4,-1,-1", "must be 0 or 1"),
        ("#REF!,20,40,30,1,4,0,0", "is not a number"),
        ("10,20,-40,30,1,4,0,0", "negative"),
    ],
)
def test_a_row_that_is_not_visdrones_is_named(row, message):
    write_blank("images/a.jpg")
    write_file("annotations/a.txt", f"10,20,40,30,1,4,0,1\n{row}")
    with pytest.raises(InputError, match=rf"a\.txt:2: .*{message}"):
        load(format="visdrone")


def test_the_bundled_visdrone_yaml_reads_the_download(command):
    for split in ("train", "val"):
        write_blank(f"datasets/VisDrone/VisDrone2019-DET-{split}/images/a.jpg")
        write_file(
            f"datasets/VisDrone/VisDrone2019-DET-{split}/annotations/a.txt", "10,20,40,30,1,9,0,1\n0,0,9,9,0,0,0,0"
        )
    counts = command("check", data="visdrone.yaml").summary["splits"]["val"]
    assert (counts["objects"]["bus"], counts["upright"], counts["ignored_regions"], counts["difficult"]) == (1, 1, 1, 0)


def test_a_form_with_no_angle_is_upright():
    write_blank("images/a.jpg")
    write_file("labels/a.txt", "0 0.5 0.5 0.2 0.1\n0 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2")
    turned = tags("robndbox", cx=90, cy=90, w=40, h=20, angle=0)
    write_file("Annotations/a.xml", voc_xml(("car", tags("bndbox", xmin=1, ymin=1, xmax=40, ymax=20)), ("car", turned)))
    shapes = [{"image_id": 1, "category_id": 1, "bbox": box} for box in ([5, 5, 40, 20], [90, 90, 40, 20, 0])]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": shapes,
    }
    write_file("coco.json", str(coco).replace("'", '"'))
    for keys in ({}, {"format": "voc"}, {"format": "coco", "labels": "coco.json"}):
        assert load(**keys).boxes.upright.tolist() == [True, False]
    assert not load(boxes="oriented").boxes.upright.any() and load(boxes="upright").boxes.upright.all()


@pytest.mark.parametrize(("last_angle", "is_upright"), [(90, True), (3, False)])
def test_many_level_boxes_in_an_oriented_format_are_upright(last_angle, is_upright):
    labels = boxes(*[(20 + 5 * n, 60, 20, 9, 0) for n in range(20)], (80, 90, 20, 9, last_angle))
    assert set(load_split(read_dataset(write_set("a", ["car"], labels)), "val").boxes.upright) == {is_upright}


def test_coarse_names_and_aliases():
    write_blank("images/a.png")
    names = ["Large_Vehicle", "vehicle", "bus", "light", "crowd", "boat"]
    write_file("labelTxt/a.txt", "".join(f"{n} 0 40 3 40 20 0 20 {name}\n" for n, name in enumerate(names)))
    split = load(format="dota", names=FIVE, aliases={"light": ["car", "motorcycle"], "crowd": "ignored-region"})
    members = [np.flatnonzero(row).tolist() for row in split.classes.members[split.boxes.classes]]
    assert members == [[2, 3], [0, 1, 2, 3], [2], [0, 4], [0, 1, 2, 3, 4]]
    assert split.boxes.ignored.tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("format", ["dota", "coco"])
def test_a_conversion_keeps_what_each_label_knows(format, command):
    write_blank("images/a.jpg")
    write_file("annotations/a.txt", "10,20,40,30,1,4,0,0\n100,100,200,90,0,0,0,0\n300,20,30,20,1,5,0,0")
    before = load(format="visdrone", names=["car", "bus", "truck"], aliases={"van": ["car", "truck"]})
    after = load_split(read_dataset(command("prepare", data="data.yaml", format=format).summary["data"]), "val")
    assert after.classes == before.classes and after.boxes.classes.tolist() == [0, REGION, 3]
    assert after.boxes.upright.all() and after.boxes.ignored.tolist() == [False, True, False]
    assert "coarse class 'van'" in command("prepare", 2, data="data.yaml", format="yolo").err


# Several datasets


@pytest.fixture
def two_sets():
    fine = write_set(
        "fine", ["motorcycle", "car", "bus"], boxes((40, 40, 30, 14, 20), (100, 80, 50, 16, 70), classes=[1, 2])
    )
    return fine, write_set("coarse", ["vehicle"], boxes((60, 60, 30, 14, 40)), images=3, val=[])


@pytest.mark.parametrize("form", ["{},{}", "[{}, {}]"])
def test_datasets_can_be_listed_in_the_key(form, two_sets, command):
    splits = command("check", data=form.format(*two_sets)).summary["splits"]
    assert splits["train"]["objects"] == {"motorcycle": 0, "car": 1, "bus": 1, "vehicle": 3}
    assert (splits["train"]["images"], splits["val"]["images"]) == (4, 1)


@pytest.mark.usefixtures("no_compiling")
def test_a_run_on_several_datasets_resumes_and_is_scored(two_sets, command):
    YOLO("fastdet-m.yaml").train(data=list(two_sets), epochs=1, batch=4, crop=64)
    command("train", resume=True, epochs=2)
    assert list(command("val").summary["classes"]) == ["car", "bus"]


def test_a_class_that_a_dataset_does_not_label_is_hidden_in_its_images(two_sets):
    batch = batches_of(f"{two_sets[0]},{two_sets[1]}", batch=16)[BatchIndex(0, 0)]
    everywhere = batch.targets.where(batch.targets.corners.amax((1, 2)) > 1000)
    assert everywhere.images.tolist() == [n for n, file in enumerate(batch.files) if "coarse" in Path(file).parts]
    assert everywhere.ignored.all() and everywhere.possible.unique(dim=0).tolist() == [[True, False, False]]


@pytest.mark.parametrize("crop", [128, 0])
def test_weight_zoom_and_settings_hold_for_one_dataset(crop, two_sets):
    entry = {"data": "fine/data.yaml", "weight": 9, "zoom": 0.5, "settings": {"degrees": 90}}
    dataset = read_dataset(write_yaml("all.yaml", names=FIVE, datasets=[entry, "coarse/data.yaml"]))
    settings = config.Train(imgsz="native", crop=crop, mosaic=0, scale=0, fliplr=0, batch=4)
    images = TrainingImages(load_split(dataset, "train"), settings, dataset.keys.datasets)
    batches = Batches(images, settings, Metadata(architecture={}, names=FIVE, stride=32))
    drawn = [batches[BatchIndex(epoch, 0)] for epoch in range(60)]
    assert np.mean(["fine" in Path(file).parts for batch in drawn for file in batch.files]) == pytest.approx(
        0.75, abs=0.08
    )
    targets = [batch.targets.where(~batch.targets.ignored) for batch in drawn]
    rectangles = to_rectangles(torch.cat([own.corners for own in targets]).numpy())
    is_coarse = torch.cat([own.possible.sum(1) > 1 for own in targets]).numpy()
    assert np.allclose(rectangles[is_coarse, 2:], (30, 14, 40), atol=0.01)
    assert set(rectangles[~is_coarse, 2].round()) == {15, 25} and rectangles[~is_coarse, 4].std() > 30


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"datasets": [{"data": "fine/data.yaml", "wieght": 2}]}, "Did you mean 'weight'"),
        ({"datasets": [{"data": "fine/data.yaml", "weight": 0}]}, "weight=0"),
        ({"datasets": [{"data": "fine/data.yaml", "settings": {"lr0": 0.1}}]}, "'lr0' holds for a whole run"),
        ({"datasets": ["fine/data.yaml"], "train": "images"}, "`train` cannot stand beside"),
        ({"datasets": ["all.yaml"]}, "cannot be listed in another's"),
        ({"datasets": ["fine/data.yaml"], "names": ["boat"]}, "none of the classes of"),
        ({"datasets": ["gone.yaml"]}, "gone.yaml: no such file"),
    ],
)
def test_a_mistake_in_datasets_is_named(keys, message, two_sets):
    with pytest.raises(InputError, match=message):
        load_split(read_dataset(write_yaml("all.yaml", **{"names": FIVE} | keys)), "train")


@pytest.mark.parametrize(("fine", "coarse"), [(["bus"], "vehicle"), (["car", "bus"], "large-vehicle")])
def test_a_coarse_class_never_becomes_the_only_finer_one(fine, coarse):
    label = boxes((40, 40, 30, 14, 20))
    dataset = read_dataset(f"{write_set('Smith, J/a', fine, label)},{write_set('b', [coarse], label)}")
    assert load_split(read_dataset(dataset.file), "train").counts() == {fine[0]: 1, coarse: 1} | dict.fromkeys(
        fine[1:], 0
    )


def test_joined_datasets_keep_the_settings_that_they_share(capsys):
    label = boxes((40, 40, 30, 14, 20))
    files = [
        write_set(name, ["car"], label, ap="11-point", settings={"tile": 512, "flipud": flip})
        for name, flip in (("a", 0), ("b", 0.5))
    ]
    keys = read_dataset(",".join(map(str, files))).keys
    assert (keys.ap, keys.settings) == ("11-point", {"tile": 512}) and "differ in flipud" in capsys.readouterr().err


def test_a_val_split_of_coarse_labels_is_refused_before_training(command):
    label = boxes((40, 40, 30, 14, 20))
    data = f"{write_set('a', ['car', 'truck'], label, val=[])},{write_set('b', ['vehicle'], label)}"
    assert "only coarse labels" in command("train", 2, model="fastdet.yaml", data=data).err


# Training


def test_inscribed_rectangles_have_the_labels_extent():
    corners = inscribed_rectangles(torch.tensor([[40.0, 25], [30, 30]])).double()
    assert torch.allclose(corners.amax(2) - corners.amin(2), corners.new_tensor([[[40, 25]], [[30, 30]]]), atol=1e-4)
    edges = corners.roll(-1, 2) - corners
    assert (edges * edges.roll(1, 2)).sum(3).abs().max() < 1e-3


@pytest.mark.parametrize("degrees", [0, 20, 45, -45, -70])
@pytest.mark.parametrize("axes", [0, 33])
def test_a_right_box_is_its_own_target(degrees, axes, monkeypatch):
    truth, head = boxes((30, 30, 40, 16, degrees + axes)), HEADS["direct"]()
    extent = np.ptp(boxes((0, 0, 40, 16, degrees)).corners[0], axis=0)
    monkeypatch.setattr(head, "decode", lambda *_: torch.tensor(truth.corners).float().expand(1, 4, 4, 2))
    label = to_targets([boxes((30, 30, *extent, axes), upright=True)], HEAVY)
    target = orient_targets(head, [torch.randn(1, 16, 8, 8)], label).corners.double().numpy()
    assert iou_matrix(target, truth.corners)[0, 0] > 0.95


def test_upright_labels_turn_the_images():
    label = boxes((80, 64, 40, 20, 0))
    for keys, spread in (({"boxes": "upright"}, (20, 35)), ({}, (0, 0.01))):
        targets = batches_of(write_set("a", ["car"], label, **keys), batch=64)[BatchIndex(0, 0, True)].targets
        assert spread[0] <= to_rectangles(targets.corners.numpy())[:, 4].std() < spread[1]


@pytest.mark.parametrize("name", HEADS)
def test_a_label_teaches_what_it_knows_and_no_more(name):
    torch.manual_seed(0)
    head, feature_map = HEADS[name](), torch.randn(1, 16, 6, 6)

    def loss(labels, unlabelled=None):
        terms = head.loss([feature_map], to_targets([labels], HEAVY, unlabelled))
        return sum(terms[term] * gain for term, gain in head.gains.items())

    car, bus, truck, heavy = (boxes((20, 20, 24, 12, 0), classes=number) for number in range(4))
    optimiser = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(100):
        optimiser.zero_grad()
        loss(truck).backward()
        optimiser.step()
    # It now sees a truck, which `heavy` does not contradict.
    assert loss(heavy) <= loss(truck) + 1e-4 < min(loss(car), loss(bus))
    assert loss(boxes((24, 24, 48, 48, 0), classes=REGION, ignored=True)) == 0
    no_cars, _, no_trucks = np.eye(3, dtype=bool)[:, None]
    assert loss(Boxes.of(), no_trucks) < 0.5 * loss(Boxes.of(), no_cars)


def test_a_region_far_larger_than_a_crop_still_hides_it():
    assert len(crop_labels(boxes((900, 900, 2000, 2000, 0), classes=REGION, ignored=True), 96, 96, 0.4)) == 1


def test_night_darkens_daylight_and_leaves_thermal_alone():
    labels, random = boxes((48, 48, 40, 16, 0)), np.random.default_rng(0)
    day, thermal = np.full((96, 96, 3), (150, 160, 170), np.uint8), np.full((96, 96, 3), 160, np.uint8)
    assert np.mean([simulate_night(Sample(day, labels), random).pixels.mean() for _ in range(20)]) < 100
    assert np.array_equal(simulate_night(Sample(thermal, labels), random).pixels, thermal)


# Scoring


def test_an_upright_label_is_matched_by_extent():
    diagonal, level = boxes((50, 50, 60, 16, 45)), boxes((200, 50, 60, 16, 10))
    found = Boxes.join([diagonal, level])
    metrics = scored([(Boxes.join([hulls(diagonal), level]), found)])
    assert (metrics.map, metrics.protocol["upright_labels"]) == (1, 1)
    assert scored([(Boxes.of(upright_boxes(diagonal.corners)), diagonal)]).map50 == 0


def test_a_detection_in_an_ignored_region_is_no_false_alarm():
    labels = boxes((50, 50, 40, 16, 0), (300, 300, 200, 200, 0), classes=[0, REGION], ignored=[False, True])
    for x, ap in ((390, 1), (410, 0.5)):
        metrics = scored([(labels, boxes((x, 300, 40, 16, 0), (50, 50, 40, 16, 0), scores=[0.9, 0.8]))])
        assert metrics.map50 == ap and metrics.confusion.sum() == (1 if ap == 1 else 2)


def test_a_coarse_class_of_the_data_takes_the_models_finer_ones():
    assert pair_classes(FIVE, ["bicycle", "vehicle"]).tolist() == [1, 1, 1, 1, -1]
    assert pair_classes(FIVE, ["vehicle", "large vehicle", "car"]).tolist() == [2, 0, 1, 1, -1]


def test_val_says_that_labels_are_upright_and_takes_single_cls(command):
    truth = boxes((40, 40, 50, 14, 45), (110, 80, 50, 14, -45), classes=[0, 1])
    data = write_set("a", ["car", "bus"], hulls(truth), boxes="upright")
    write_labels(Path("found/0.txt"), truth.replace(classes=np.array([0, 0])), 128, 160, scores=True)
    outcome = command("val", data=data, predictions="found")
    assert outcome.summary["mAP50"] == 0.5 and "2 of 2 labels are upright" in outcome.err
    assert command("val", data=data, predictions="found", single_cls=True).summary["classes"]["object"]["AP50"] == 1


def test_val_leaves_out_what_a_dataset_cannot_judge(command):
    write_set("fine", FIVE, boxes((40, 40, 30, 14, 20), (100, 80, 20, 9, 0), classes=[0, 4]))
    write_set("coarse", ["vehicle"], boxes((60, 60, 30, 14, 40)))
    write_labels(
        Path("found/fine/images/0.txt"),
        boxes((40, 40, 30, 14, 20), (100, 80, 20, 9, 0), classes=[0, 4], scores=0.5),
        128,
        160,
        True,
    )
    # A car on the coarse label, and a motorcycle where none are labelled.
    write_labels(
        Path("found/coarse/images/0.txt"),
        boxes((60, 60, 30, 14, 40), (20, 100, 20, 9, 0), classes=[0, 4]),
        128,
        160,
        True,
    )
    outcome = command("val", data="fine/data.yaml,coarse/data.yaml", predictions="found")
    assert outcome.summary["mAP50"] == 1 and "belong to no image" not in outcome.err


def test_single_cls_needs_no_shared_name(model, scenes):
    renamed = write_file("other.yaml", f"base: {scenes}\nnames: {[f'kind{n}' for n in model.names]}")
    with pytest.raises(InputError, match="single_cls=True"):
        model.val(data=renamed)
    assert model.val(data=renamed, single_cls=True).map50 > 0.8


def test_with_single_cls_a_class_number_is_the_datasets(model, scenes):
    # The model's class 1 is `truck`, and here that is class 0.
    swapped = write_file("other.yaml", f"base: {scenes}\nnames: [truck, car]\naliases: {{truck: car, car: truck}}")
    assert model.val(data=swapped, single_cls=True, classes=0).map50 > 0.8
