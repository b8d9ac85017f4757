"""Builds test videos, and serves them on the loopback interface."""

import itertools
import socket
import struct
import threading
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, TCPServer

import av
import numpy as np


def make_frames(count, size=(96, 64)):
    """Return textured RGB frames whose top left quarter has the gray level 2 * index."""
    width, height = size
    frames = np.random.default_rng(0).integers(96, 160, (count, height, width, 3), np.uint8)
    frames[:, : height // 2, : width // 2] = 2 * np.arange(count)[:, None, None, None]
    return frames


def write_video(
    path,
    frames,
    codec="libx264",
    fps=25,
    times=None,
    audio_codec=None,
    configure_stream=None,
    **options,
):
    """Write `frames` at `times` in seconds, optionally with a 440 Hz tone, and return `path`."""
    time_base = Fraction(1, 1000) if times else 1 / Fraction(fps)
    with av.open(str(path), "w", container_options=options) as container:
        video = container.add_stream(codec, Fraction(fps))
        encoder = video.cctx
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = {"mjpeg": "yuvj420p", "ffv1": "bgr0"}.get(codec, "yuv420p")
        encoder.time_base, encoder.gop_size = time_base, 10
        if codec in ("mpeg4", "wmv2"):  # their default bit rate would discard the texture
            encoder.qmax = 8
        audio = audio_codec and container.add_stream(audio_codec, 48_000, layout="mono")
        if configure_stream:
            configure_stream(video)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = round(1000 * times[index]) if times else index, time_base
            container.mux(video.encode(frame))
            if audio:
                sample_indices = np.arange(48_000 // fps) + index * 48_000 // fps
                tone = (
                    np.sin(2 * np.pi * 440 / 48_000 * sample_indices[None]).astype(np.float32) / 2
                )
                samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
                samples.sample_rate, samples.pts = 48_000, int(sample_indices[0])
                container.mux(audio.encode(samples))
        for stream in filter(None, (video, audio)):
            container.mux(stream.encode(None))
    return path


def decode_video(path):
    """Return the av.VideoFrames of a file."""
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


@contextmanager
def serve_http(send_body, headers=()):
    """Yield (URL, requested paths) of a loopback server that calls `send_body(file)`."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(200)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            send_body(self.wfile)

        def log_message(self, *arguments):
            pass

    with run_server(Handler) as port:
        yield f"http://127.0.0.1:{port}", requested_paths


@contextmanager
def serve_rtsp(transport_stream):
    """Yield the URL of a loopback server that sends an MPEG transport stream as RTP over TCP."""
    description = "v=0\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"

    class Handler(StreamRequestHandler):
        def handle(self):
            for sequence_number in itertools.count(1):
                method = self.rfile.readline().split()[0]
                while self.rfile.readline().strip():
                    pass
                body = description if method == b"DESCRIBE" else ""
                self.wfile.write(
                    f"RTSP/1.0 200 OK\r\nCSeq: {sequence_number}\r\nSession: 1\r\n"
                    "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if method == b"PLAY":
                    break
            for index, payload in enumerate(
                itertools.batched(transport_stream, 7 * 188, strict=False)
            ):
                packet = struct.pack(">BBHII", 0x80, 33, index, index, 1) + bytes(payload)
                self.wfile.write(b"$\0" + len(packet).to_bytes(2) + packet)
            self.request.shutdown(socket.SHUT_WR)
            self.rfile.read()  # closing with an unread request would reset the connection

    with run_server(Handler) as port:
        yield f"rtsp://127.0.0.1:{port}"


@contextmanager
def run_server(handler_class):
    """Yield the port of a TCP server on the loopback interface."""
    with TCPServer(("127.0.0.1", 0), handler_class) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()
