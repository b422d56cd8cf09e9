"""Draws the manual's pictures into docs/images, from rendered scenes.

    python scripts/draw_docs.py [--model WEIGHTS] [--only NAME ...]

The screenshot of the report needs `chromium`. Without it, that picture is left as it is.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Polygon
from numpy.typing import ArrayLike

from yolo_obb import YOLO
from yolo_obb.datasets.synthetic import Scene, draw_vehicle, write_clip, write_dataset
from yolo_obb.geometry import affine
from yolo_obb.geometry.rectangles import to_corners, upright_hulls
from yolo_obb.media.frames import Timing
from yolo_obb.media.video import VideoWriter

IMAGES = Path(__file__).parents[1] / "docs" / "images"
GATES = {"west": [160, 0, 160, 384], "east": [480, 0, 480, 384]}  # those of `yolo-obb demo`
CLIP_SEED, SHOWN_FRAME, TRACKED_FRAMES = 2**32, 60, 30  # the seed is that of `write_clip`
GREEN, BLUE, RED, GOLD, INK = "#12873f", "#1f63c4", "#cf2e2e", "#d99a00", "#1d2733"
GROUND, ROAD, PAINT = (244, 246, 244), (218, 216, 214), (120, 120, 125)  # BGR
DPI, SHARPNESS = 100, 3  # a drawing's ground has SHARPNESS pixels for each of its units


def save_photo(name: str, image: np.ndarray) -> None:
    cv2.imwrite(str(IMAGES / name), image, [cv2.IMWRITE_JPEG_QUALITY, 82])


def save_chart(name: str, image: PIL.Image.Image) -> None:
    """Write a PNG file with a palette, which makes it a third of the size."""
    image.convert("RGB").quantize(256, PIL.Image.Quantize.MAXCOVERAGE, dither=PIL.Image.Dither.NONE).save(
        IMAGES / name, optimize=True
    )


def save_figure(name: str, figure: Figure) -> None:
    figure.savefig(IMAGES / name, dpi=DPI)
    save_chart(name, PIL.Image.open(IMAGES / name))


def panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def stage(axes: Axes, title: str, size: tuple[int, int], cars: ArrayLike = (), roads: ArrayLike = ()) -> None:
    """Draw plain ground with y down. `cars` and `roads` are rows of cx, cy, length, width and degrees."""
    image = np.full((size[1] * SHARPNESS, size[0] * SHARPNESS, 3), GROUND, np.uint8)
    scale = np.array([SHARPNESS] * 4 + [1])
    for road in np.reshape(roads, (-1, 5)):
        cv2.fillConvexPoly(image, to_corners(road * scale)[0].round().astype(np.int32), ROAD)
    for car in np.reshape(cars, (-1, 5)):
        draw_vehicle(image, car * scale, "car", PAINT)
    axes.imshow(image[..., ::-1], extent=(0, size[0], size[1], 0))
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
    axes.set_title(title, fontsize=11, color=INK)
    axes.set_axis_off()


def write(axes: Axes, x: float, y: float, text: str, colour: str = INK, align: str = "center") -> None:
    axes.text(x, y, text, color=colour, fontsize=10, ha=align, va="center")


def arrow(axes: Axes, points: ArrayLike, colour: str) -> None:
    """Draw a path that ends in an arrowhead."""
    points = np.asarray(points, float)
    axes.plot(*points[:-1].T, color=colour, linewidth=2)
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", points[-1], points[-2], arrowprops=style)


def outline(axes: Axes, corners: np.ndarray, colour: str, style: str = "-") -> None:
    axes.add_patch(Polygon(corners, fill=False, edgecolor=colour, linewidth=2, linestyle=style))


def gate(axes: Axes, x1: float, y1: float, x2: float, y2: float) -> None:
    axes.plot([x1, x2], [y1, y2], "o-", color=GOLD, linewidth=3, markersize=6)


def draw_angle() -> None:
    figure, (main, *others) = panels(4, 10, 2.9)
    car = (50, 50, 60, 26, 30)
    stage(main, "angle_deg = 30", (100, 100), [car])
    outline(main, to_corners(car)[0], GREEN)
    arrow(main, [(4, 5), (24, 5)], INK)
    arrow(main, [(4, 5), (4, 25)], INK)
    for x, y, text, colour in [(28, 5, "x", INK), (4, 30, "y", INK), (90, 61, "30°", RED)]:
        write(main, x, y, text, colour)
    main.text(39, 69, "length", color=GREEN, fontsize=10, ha="center", va="center", rotation=-30)
    main.text(19, 32, "width", color=GREEN, fontsize=10, ha="center", va="center", rotation=60)
    for axes, degrees in zip([main, *others], (30, -30, -90, 210), strict=True):
        angle, car = (degrees + 90) % 180 - 90, (50, 50, 60, 26, degrees)
        if axes is not main:
            stage(axes, f"angle_deg = {angle}", (100, 100), [car])
            outline(axes, to_corners(car)[0], GREEN)
        end = 50 + 46 * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
        axes.plot([96, 50, end[0]], [50, 50, end[1]], color=RED, linewidth=1.5)
        axes.add_patch(Arc((50, 50), 72, 72, theta1=min(angle, 0), theta2=max(angle, 0), color=RED, linewidth=1.5))
    arrow(others[-1], [(22, 34), (5, 24)], BLUE)
    write(others[-1], 50, 10, "heading_deg = 210", BLUE)
    write(others[-1], 50, 90, "a box has no front")
    write(others[0], 50, 90, "negative is anticlockwise")
    write(others[1], 50, 90, "never +90")
    save_figure("angle.png", figure)


def draw_gates() -> None:
    figure, (directions, rule) = panels(2, 10, 3.7)
    stage(directions, "A direction is the way across the gate, on the first frame", (200, 135))
    gate(directions, 50, 30, 50, 110)
    gate(directions, 112, 76, 188, 62)
    for points, colour, place, name in [
        ([(22, 88), (80, 88)], GREEN, (70, 97), "right"),
        ([(80, 52), (22, 52)], BLUE, (30, 43), "left"),
        ([(130, 40), (130, 102)], GREEN, (130, 109), "down"),
        ([(170, 100), (170, 38)], BLUE, (170, 30), "up"),
    ]:
        arrow(directions, points, colour)
        write(directions, *place, name, colour)
    write(directions, 50, 22, "x1, y1")
    write(directions, 50, 119, "x2, y2")

    cars = [(135, 22, 26, 12, 0), (96, 52, 26, 12, 0), (135, 82, 26, 12, 0), (135, 120, 26, 12, 0)]
    stage(rule, "What counts as a crossing", (200, 135), cars)
    rule.fill_betweenx([6, 100], 91, 99, color=GOLD, alpha=0.25, linewidth=0)
    gate(rule, 95, 6, 95, 100)
    arrow(rule, [(15, 22), (120, 22)], GREEN)
    arrow(rule, [(15, 52), (82, 52)], RED)
    arrow(rule, [(15, 82), (92, 82), (98, 79), (92, 85), (98, 83), (104, 82), (120, 82)], GREEN)
    arrow(rule, [(15, 120), (120, 120)], RED)
    for y, text, count in [
        (22, "drives through", 1),
        (52, "stops on the line", 0),
        (82, "waits, then drives on", 1),
        (120, "passes the gate's end", 0),
    ]:
        write(rule, 15, y - 7, text, align="left")
        write(rule, 160, y, f"counts {count}", GREEN if count else RED, "left")
    save_figure("gates.png", figure)


def draw_movements() -> None:
    figure, all_axes = panels(3, 10, 3.9)
    cases = [
        ("matched\nfrom west, to north", [(4, 68), (52, 68), (62, 65), (67, 58), (68, 48), (68, 3)], GREEN, []),
        ("unmatched entry\nfrom west, then it parks", [(4, 68), (56, 68)], BLUE, [(68, 68, 20, 9, 0)]),
        ("unmatched exit\nfirst seen inside, to east", [(68, 68), (117, 68)], RED, [(56, 68, 20, 9, 0)]),
    ]
    for axes, (title, path, colour, cars) in zip(all_axes, cases, strict=True):
        stage(axes, title, (120, 120), cars, [(60, 60, 120, 34, 0), (60, 60, 120, 34, 90)])
        for line in (22, 40, 22, 80), (98, 40, 98, 80), (40, 22, 80, 22), (40, 98, 80, 98):
            gate(axes, *line)
        for x, y, name in (20, 33, "west"), (100, 33, "east"), (92, 20, "north"), (92, 100, "south"):
            write(axes, x, y, name)
        arrow(axes, path, colour)
    save_figure("movements.png", figure)


def draw_upright() -> None:
    figure, (label, fits, turned) = panels(3, 10, 3.3)
    car = np.array([60, 50, 62, 26, 28])
    hull = _upright_label(car)
    stage(label, "An upright label gives the extent,\nbut not the angle", (120, 100), [car])
    outline(label, hull, BLUE)
    stage(fits, "Many boxes have that extent.\nThe green one is true", (120, 100), [car])
    outline(fits, hull, BLUE)
    outline(fits, to_corners(car * (1, 1, 1, 1, -1))[0], RED, "--")
    outline(fits, to_corners(car)[0], GREEN)
    stage(turned, "A like car, labelled along other axes.\nOnly the true box fits both labels", (120, 100), [car])
    turn = affine.shift(60, 50) @ affine.turn(38) @ affine.shift(-60, -50)
    outline(turned, affine.move_points(turn, _upright_label(car - (0, 0, 0, 0, 38))), BLUE)
    outline(turned, to_corners(car * (1, 1, 1, 1, -1))[0], RED, "--")
    outline(turned, to_corners(car)[0], GREEN)
    save_figure("upright.png", figure)


def _upright_label(rectangle: np.ndarray) -> np.ndarray:
    left, top, right, bottom = upright_hulls(to_corners(rectangle))[0]
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def draw_check(folder: Path) -> None:
    YOLO.check(data=write_dataset(folder / "cars", 20, 8), plots=True, project=folder, name="check")
    save_chart("check-plots.png", _fitted(PIL.Image.open(folder / "check" / "labels.png"), 1000))
    sheet = _fitted(PIL.Image.open(folder / "check" / "train_labels.jpg"), 1000)
    save_photo("check-labels.jpg", np.asarray(sheet)[: sheet.height // 3, :, ::-1])  # its first row


def draw_predict(model: str | None) -> None:
    (result,) = YOLO(model).predict(Scene(CLIP_SEED, 384, 640).frame(SHOWN_FRAME)[0])
    save_photo("predict.jpg", result.plot())


def draw_track(folder: Path, model: str | None) -> None:
    """Track the demo's scene at twice its size, at which the captions hide less of it."""
    scene, tick = Scene(CLIP_SEED, 384, 640), Fraction(1, 25)
    with closing(VideoWriter(clip := folder / "large.mp4", 768, 1280, Timing(0, 1, tick))) as video:
        for index in range(TRACKED_FRAMES):
            image = cv2.resize(scene.frame(index)[0], (1280, 768), interpolation=cv2.INTER_CUBIC)
            video.write(image, Timing(index, 1, tick))
    gates = {name: [2 * value for value in line] for name, line in GATES.items()}
    *_, last = YOLO(model).track(clip, gsd="auto", gates=gates, project=folder, name="large")
    save_photo("track.jpg", last.plot(line_width=2))


def draw_report(folder: Path, model: str | None) -> None:
    write_clip(clip := folder / "flight.mp4")
    YOLO(model).track_flight(clip, gsd="auto", gates=GATES).save(folder / "track")
    shutil.copy(folder / "track" / "first_frame.jpg", IMAGES / "first-frame.jpg")
    if not (browser := shutil.which("chromium")):
        print("chromium is not installed, so report.jpg is left as it is")
        return
    options = ["--headless", "--hide-scrollbars", "--window-size=1000,2400", f"--user-data-dir={folder / 'browser'}"]
    options += ["--disable-background-networking", f"--screenshot={folder / 'report.png'}"]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start as root otherwise
    subprocess.run([browser, *options, (folder / "track" / "report.html").as_uri()], check=True, capture_output=True)
    page = cv2.imread(str(folder / "report.png"))
    save_photo("report.jpg", page[: np.flatnonzero((page < 255).any((1, 2)))[-1] + 24])  # without the blank end


def _fitted(image: PIL.Image.Image, width: int) -> PIL.Image.Image:
    image.thumbnail((width, width), PIL.Image.Resampling.LANCZOS)
    return image


def main() -> None:
    drawings = {"angle": draw_angle, "gates": draw_gates, "movements": draw_movements, "upright": draw_upright}
    drawings |= {
        "check": lambda: draw_check(Path(folder)),
        "predict": lambda: draw_predict(arguments.model),
        "track": lambda: draw_track(Path(folder), arguments.model),
        "report": lambda: draw_report(Path(folder), arguments.model),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="the weights to run; by default the bundled ones")
    parser.add_argument("--only", nargs="+", choices=drawings, default=drawings, help="the pictures to draw")
    arguments = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            drawings[name]()


if __name__ == "__main__":
    main()
