"""Videos as cameras save them, and live sources."""

import contextlib
import functools
import http.server
import signal
import socket
import threading
import time
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from flights import ground
from helpers import read_table, write_file, write_video

from yolo_obb.media import live
from yolo_obb.media.frames import Timing
from yolo_obb.media.sources import Sources
from yolo_obb.media.video import VideoWriter

IMAGES = [ground(96, 128, seed) for seed in range(40)]


def is_like(image, expected):
    return image.shape == expected.shape and np.abs(image.astype(int) - expected).mean() < 14


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotated_clip_is_read_as_a_player_shows_it(degrees):
    write_video("clip.mp4", IMAGES[:2], rotation=degrees)
    assert is_like(next(iter(Sources("clip.mp4"))).image, np.rot90(IMAGES[0], degrees // 90))


def test_odd_sizes_can_be_written():
    timing = Timing(0, 1, Fraction(1, 25))
    with contextlib.closing(VideoWriter(Path("odd.mp4"), 95, 127, timing)) as video:
        video.write(IMAGES[0][:95, :127], timing)
    assert is_like(next(iter(Sources("odd.mp4"))).image[:95, :127], IMAGES[0][:95, :127])


def test_ctrl_c_during_encoding_loses_no_frame():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    video, timing = VideoWriter(Path("a.mp4"), 96, 128, Timing(0, 1, Fraction(1, 25))), Timing(20, 1, Fraction(1, 25))
    for index in range(20):
        video.write(IMAGES[index], Timing(index, 1, timing.tick))
    stream = video._stream

    def encode(frame):
        packets = stream.encode(frame)
        signal.raise_signal(signal.SIGINT)
        return packets

    video._stream = SimpleNamespace(encode=encode)
    with pytest.raises(KeyboardInterrupt):
        video.write(IMAGES[20], timing)
    signal.signal(signal.SIGINT, previous)
    video._stream = stream
    video.close()
    assert [is_like(frame.image, IMAGES[frame.index]) for frame in Sources("a.mp4")] == [True] * 21


def test_h265_in_ten_bits():
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("libx265", 30, {"x265-params": "log-level=none", "crf": "10"})
        stream.height, stream.width, stream.pix_fmt = 96, 128, "yuv420p10le"
        for image in [*IMAGES[:3], None]:
            container.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image, "bgr24")))
    assert [is_like(frame.image, IMAGES[frame.index]) for frame in Sources("clip.mp4")] == [True] * 3


@pytest.mark.parametrize(
    ("name", "options"), [("clip.ts", {}), ("clip.mp4", {"movflags": "frag_every_frame+empty_moov"})]
)
@pytest.mark.parametrize("is_on_a_packets_edge", [False, True])
def test_a_clip_that_ends_mid_frame_gives_every_whole_frame(name, options, is_on_a_packets_edge):
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream("libx264", 30, {"bf": "0", "crf": "12"})
        stream.height, stream.width = 96, 128
        for image in [*IMAGES, None]:
            container.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image, "bgr24")))
    with av.open(name) as container:
        packet = list(container.demux(video=0))[25]
    end = packet.pos + packet.size // 2
    write_file(name, Path(name).read_bytes()[: end - end % 188 + (0 if is_on_a_packets_edge else 77)])
    sources = Sources(name)
    assert [is_like(frame.image, IMAGES[frame.index]) for frame in sources] == [True] * 25
    assert "cut off" in sources.unreadable[0]


def test_a_cut_mp4_with_no_index_says_so(command):
    write_file("cut.mp4", Path(write_video("clip.mp4", IMAGES)).read_bytes()[:20_000])
    assert "cut.mp4: is not a readable video: its index is missing" in command("predict", 2, source="cut.mp4").err


@contextlib.contextmanager
def streaming(content, then_hangs=False):
    """The address of a server on loopback that sends `content` once."""
    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as connection:
                connection.sendall(content)
                done.wait(60 * then_hangs)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        done.set()
        thread.join()


def test_a_slow_reader_gets_the_newest_frame():
    with streaming(Path(write_video("clip.ts", IMAGES, 25)).read_bytes()) as address:
        threads, frames = threading.active_count(), iter(Sources(address))
        first = next(frames)
        while threading.active_count() >= threads:  # until the server and the stream's reader have both finished
            time.sleep(0.01)
        (last,) = frames
    assert (first.index, last.index, last.timing.seconds) == (0, 39, pytest.approx(39 / 25))
    assert is_like(last.image, IMAGES[39])


def test_a_lost_stream_ends_the_run_with_its_outputs_whole(command, monkeypatch):
    monkeypatch.setattr(live, "_TIMEOUT_SECONDS", 1.0)
    with streaming(Path(write_video("clip.ts", IMAGES[:1] * 60, 25)).read_bytes(), then_hangs=True) as address:
        outcome = command("track", 1, source=address)
    assert "the stream was lost" in outcome.summary["unreadable"][0]
    with av.open(str(next(Path("runs").rglob("*.mp4")))) as video:
        assert len(list(video.decode(video=0))) == len(read_table("runs/track/exp/camera.csv")) >= 2
    assert Path("runs/track/exp/report.html").is_file()


def test_a_file_behind_an_address_is_read_whole_and_its_password_stays_out(command, tmp_path):
    write_video("clip.mkv", IMAGES)
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://me:secret@127.0.0.1:{server.server_port}/%s.mkv?token=secret"
        whole, missing = command("track", source=address % "clip"), command("predict", 2, source=address % "other")
        server.shutdown()
    assert whole.summary["frames"] == 40
    assert "other.mkv: cannot be opened" in missing.err
    written = b"".join(bytes(path) + path.read_bytes() for path in Path("runs").rglob("*.*") if path.is_file())
    assert b"secret" not in written + (whole.out + whole.err + missing.err).encode()


def test_a_camera(command, monkeypatch):
    write_video("clip.mp4", IMAGES)
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture("clip.mp4") if number == 0 else capture())
    summary = command("predict", 1, source=0).summary
    assert (summary["unreadable"], summary["frames"] >= 2) == (["camera0: the camera was lost"], True)
    assert "no such camera" in command("predict", 2, source=1).err
