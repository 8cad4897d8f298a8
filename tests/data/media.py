"""Writes audio and video as FFmpeg does, to a file or to a pipe."""

import io
from fractions import Fraction

import av
import numpy as np


def chirp(seconds, rate=16000):
    """No two stretches of it are alike, so it shows where a span was taken from."""
    times = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 60 * times) * times)).astype(np.float32)


class Pipe:
    def __init__(self, buffer):
        self.write = buffer.write


def encoded(samples, rate, container, codec, piped=False, video=False, pause=0, **options):
    """The bytes of a file. `pause` is seconds with no packets after the first second."""
    buffer = io.BytesIO()
    with av.open(Pipe(buffer) if piped else buffer, "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        if codec == "libmp3lame":
            stream.options = {"flags": "+qscale", "global_quality": "236"}  # as -q:a 2
        if video:
            pictures = output.add_stream("mpeg4", 1, width=16, height=16)
            for _ in range(len(samples) // rate + 2):
                output.mux(pictures.encode(av.VideoFrame(16, 16, "yuv420p")))
            output.mux(pictures.encode())
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        for packet in [*stream.encode(frame), *stream.encode()]:
            if pause and packet.pts * packet.time_base >= 1:
                packet.pts = packet.dts = packet.pts + round(pause / packet.time_base)
            output.mux(packet)
    return buffer.getvalue()


def id3_tag(size):
    """A tag such as holds cover art."""
    body = np.random.default_rng(0).bytes(size)
    frame = b"APIC" + len(body).to_bytes(4) + b"\0\0" + body
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
