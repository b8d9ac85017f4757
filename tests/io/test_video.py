import itertools
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from yoloface import ImageError
from yoloface.io.video import redact_url
from yoloface.io.video_reader import open_video
from yoloface.io.video_writer import VideoWriter

from helpers import write_file
from video_helpers import decode_video, make_frames, serve_http, serve_rtsp, write_video

FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx"),
    ("a.avi", "mjpeg"),
    ("a.avi", "mpeg4"),
    ("a.flv", "libx264"),
    ("a.ts", "libx264"),
    ("a.wmv", "wmv2"),  # FFmpeg reveals its truncation, but not all damage inside it
]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


def read_frames(source, timeout=5):
    """Return the frames of a video, and the message of its ImageError or None."""
    frames = []
    try:
        with open_video(str(source), timeout) as reader:
            frames.extend(reader)
    except ImageError as error:
        return frames, str(error)
    return frames, None


def transcode_video(path):
    with (
        open_video(str(path), 5) as reader,
        VideoWriter.from_reader(Path("out.mp4"), reader) as out,
    ):
        for frame in reader:
            out.write_frame(frame)
        out.write_audio(reader.trailing_audio_packets)
    return decode_video("out.mp4")


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *FORMATS,
        ("a.avi", "libx264"),
        ("a.h264", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a: 照%d.mov", "mpeg4"),
    ],
)
def test_intact_video_yields_every_frame_in_order_without_an_error(name, codec):
    frames, error = read_frames(write_video(Path.cwd() / name, make_frames(40), codec))
    assert error is None
    np.testing.assert_allclose([f.image[:16, :16].mean() for f in frames], range(0, 80, 2), atol=5)
    np.testing.assert_allclose(np.diff([float(frame.time) for frame in frames]), 0.04)


@pytest.mark.parametrize(("name", "codec"), FORMATS)
@pytest.mark.parametrize("fraction", [0.5, 0.8])
def test_truncated_video_yields_its_first_frames_and_raises(name, codec, fraction):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    content = Path(write_video(name, make_frames(100), codec, **options)).read_bytes()
    frames, error = read_frames(write_file(name, content[: int(len(content) * fraction) | 1]))
    assert 20 < len(frames) < 95
    assert error.startswith(f"{name}: ")


@pytest.mark.parametrize(("name", "codec"), FORMATS[:-1])
def test_decoding_continues_after_damage_and_raises(name, codec):
    content = bytearray(Path(write_video(name, make_frames(120), codec)).read_bytes())
    start, length = len(content) // 3, len(content) // 30
    content[start : start + length] = np.random.default_rng(0).bytes(length)
    frames, error = read_frames(write_file(name, bytes(content)))
    assert len(frames) > 80
    assert frames[-1].image[:16, :16].mean() == pytest.approx(238, abs=3)
    assert error.startswith(f"{name}: is ")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_times_are_kept(name):
    times = [0.5, 0.51, 0.6, 3, 3.04, 20]
    frames = transcode_video(write_video(name, make_frames(6), times=times))
    assert [frame.time for frame in frames] == pytest.approx(times)


@pytest.mark.parametrize(
    "fps", [Fraction(1, 60), Fraction(30000, 1001), Fraction(10**6, 33333), 5000]
)
def test_unusual_frame_rate_is_kept(fps):
    frames = transcode_video(write_video("a.mov", make_frames(5), "mjpeg", fps))
    assert [frame.time for frame in frames] == pytest.approx([i / fps for i in range(5)])
    with av.open("out.mp4") as container:
        assert container.streams.video[0].average_rate == fps


def test_concatenated_transport_streams_get_one_timeline():
    content = Path(write_video("a.ts", make_frames(50))).read_bytes()
    frames, _ = read_frames(write_file("a.ts", 2 * content))
    assert [frame.time for frame in frames] == [Fraction(index, 25) for index in range(100)]


@pytest.mark.parametrize(
    ("degrees", "hflip"), list(itertools.product([0, 90, 180, 270], [False, True]))
)
def test_display_matrix_is_applied_to_the_pixels(degrees, hflip):
    def configure_stream(stream):
        stream.set_display_rotation(degrees, hflip=hflip)
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    images = make_frames(2)
    frame = transcode_video(write_video("a.mp4", images, configure_stream=configure_stream))[0]
    expected = np.rot90(images[0], degrees // 90)[:, :: -1 if hflip else 1]
    assert frame.rotation == 0
    assert abs(frame.to_ndarray(format="rgb24").astype(int) - expected).mean() < 15
    with av.open("out.mp4") as container:
        aspect_ratio = container.streams.video[0].sample_aspect_ratio
    assert aspect_ratio == (Fraction(3, 4) if degrees % 180 else Fraction(4, 3))


def test_output_of_odd_size_is_browser_compatible_and_keeps_its_colors():
    frame = transcode_video(
        write_video("a.mkv", np.full((2, 33, 65, 3), (200, 30, 90), np.uint8), "ffv1")
    )[0]
    assert (frame.width, frame.height, frame.format.name) == (66, 34, "yuv420p")
    assert abs(frame.to_ndarray(format="rgb24") - np.array([200, 30, 90])).max() < 5
    content = Path("out.mp4").read_bytes()
    assert 0 < content.index(b"moov") < content.index(b"avc1", 40) < content.index(b"mdat")


@pytest.mark.parametrize(
    ("name", "audio_codec", "expected_codec"),
    [
        ("a.mp4", "aac", "aac"),
        ("a.ts", "aac", "aac"),
        ("a.avi", "libmp3lame", "mp3"),
        ("a.avi", "pcm_s16le", "aac"),
        ("a.mkv", "libopus", "aac"),
        ("a.mkv", "ac3", "aac"),
    ],
)
def test_audio_is_kept(name, audio_codec, expected_codec):
    assert len(transcode_video(write_video(name, make_frames(50), audio_codec=audio_codec))) == 50
    with av.open("out.mp4") as container:
        assert container.streams.audio[0].cctx.codec.canonical_name == expected_codec
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert len(samples) / 48_000 == pytest.approx(2, abs=0.06)
    assert frames[0].time == pytest.approx(0, abs=0.1)
    assert abs(np.fft.rfft(samples[:48_000])).argmax() == 440


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("frame_count", [1, 120])
def test_full_disk_raises_an_error_that_names_the_output(frame_count):
    Path("out.mp4").symlink_to("/dev/full")
    with pytest.raises(ImageError, match="out.mp4: cannot be written: No space left"):
        transcode_video(write_video("a.mp4", make_frames(frame_count, (256, 256))))


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/a.ts\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/a.ts\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile '{}/a.ts'\n"),
    ],
)
def test_local_playlist_opens_no_connection(name, template):
    with serve_http(lambda file: None) as (url, requested_paths):
        frames, error = read_frames(write_file(name, template.format(url)))
    assert (frames, requested_paths) == ([], [])
    assert "cannot be read as a video" in error


def test_file_served_over_http_drops_no_frames():
    content = Path(write_video("a.ts", make_frames(60))).read_bytes()
    with (
        serve_http(lambda file: file.write(content), [("Content-Length", len(content))]) as (
            url,
            _,
        ),
        open_video(f"{url}/a.ts", 5) as reader,
    ):
        assert not reader.is_live
        assert [frame.frame_index for frame in reader] == list(range(60))


def test_live_stream_skips_to_the_newest_frame_when_the_consumer_is_slow():
    content = Path(write_video("a.ts", make_frames(100), audio_codec="aac")).read_bytes()
    with serve_http(lambda file: file.write(content)) as (url, _), open_video(url, 5) as reader:
        frames = iter(reader)
        received = [next(frames)]
        reader._thread.join()  # the consumer is busy until the stream has ended
        received += frames
    assert len(received) <= 2
    assert received[-1].frame_index == 99
    packets = [
        *(p for frame in received for p in frame.audio_packets),
        *reader.trailing_audio_packets,
    ]
    assert sum(packet.duration for packet in packets) / 90_000 == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("frame_count", [0, 120])
def test_stalled_stream_times_out_and_the_error_hides_credentials(frame_count):
    content = (
        Path(write_video("a.flv", make_frames(120), fps=10)).read_bytes() if frame_count else b""
    )
    has_finished = threading.Event()

    def send_body(file):
        file.write(content[: len(content) * 9 // 10])
        has_finished.wait(10)

    with serve_http(send_body) as (url, _):
        frames, error = read_frames(url.replace("//", "//user:secret@") + "/a?key=secret", 0.5)
        has_finished.set()
    assert bool(frames) == bool(frame_count)
    assert error.startswith(f"{url}/a: ")
    assert "timeout of 0.5 s" in error


def test_rtsp_stream_is_read_until_the_server_closes_it():
    with serve_rtsp(Path(write_video("a.ts", make_frames(50))).read_bytes()) as url:
        frames, error = read_frames(f"{url}/live")
    assert error is None
    assert frames[-1].frame_index >= 45
    assert frames[-1].image[:16, :16].mean() == pytest.approx(2 * frames[-1].frame_index, abs=3)


def test_redacted_url_has_no_credentials():
    assert redact_url("rtsp://admin:p@ss/w#rd@camera:554/live?token=1") == "rtsp://camera:554/live"


def write_playlist(**options):
    """Write 5 segments of 10 frames, and return the text of their playlist `a.m3u8`."""

    def disable_scene_cuts(stream):
        stream.cctx.options["x264-params"] = "scenecut=0"

    options.update(hls_time="0.1", hls_list_size="0", configure_stream=disable_scene_cuts)
    return Path(write_video("a.m3u8", make_frames(50), **options)).read_text()


def count_frames(source):
    """Return the number of decoded frames, and the error message or None."""
    frames, message = read_frames(source)
    return len(frames), message


@pytest.mark.parametrize("audio_codec", [None, "aac"])
@pytest.mark.parametrize("segment_index", [0, 2, 4])
def test_missing_playlist_segment_is_reported(segment_index, audio_codec):
    write_playlist(audio_codec=audio_codec)
    assert count_frames("a.m3u8") == (50, None)
    Path(f"a{segment_index}.ts").unlink()
    frame_count, message = count_frames("a.m3u8")
    assert frame_count == 40 and "a.m3u8: is" in message


def test_playlist_with_a_variable_frame_rate_is_not_reported():
    write_playlist(times=[0.04 * (index + index // 5) for index in range(50)])
    assert count_frames("a.m3u8") == (50, None)


def test_local_playlist_without_an_end_tag_is_read_from_its_first_segment():
    write_file("a.m3u8", write_playlist().replace("#EXT-X-ENDLIST", ""))
    assert count_frames("a.m3u8") == (50, None)


def test_zeroed_blocks_of_a_wmv_file_are_reported():
    content = bytearray(Path(write_video("a.wmv", make_frames(100), "wmv2")).read_bytes())
    with av.open("a.wmv") as container:
        positions = sorted({packet.pos for packet in container.demux() if packet.size})
    start, end = positions[3], positions[8]
    content[start:end] = bytes(end - start)
    frame_count, message = count_frames(str(write_file("a.wmv", bytes(content))))
    assert 50 < frame_count < 100 and "a.wmv: is damaged" in message


def test_text_file_is_not_rendered_as_a_video():
    with pytest.raises(ImageError, match="a.nfo: has no video stream"):
        open_video(str(write_file("a.nfo", "a.jpg\n" * 300)), 5)
