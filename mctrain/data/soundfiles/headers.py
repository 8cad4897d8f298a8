"""Whether a file's header tells the truth about its length, from a few of its bytes."""

import io
import os
import struct
from itertools import pairwise, starmap
from typing import BinaryIO, NamedTuple

from mctrain.data.soundfiles.audio_file import AudioFault

_SCAN_BYTES = 2**20
_SPARE_BYTES = 4096  # after a WAV's data, too few to hold a word
_MAX_CHUNKS = 100
_ID3V1_BYTES = 128
_OGG_PAGE, _OGG_FIRST_PAGE = b"OggS\0", b"OggS\0\x02"
_OGG_LAST_PAGE_FLAG = 4
_OGG_SAMPLES = 8
_READ_AHEAD_BYTES = 2**14  # twice libFLAC's buffer
_FLAC_START = b"fLaC\0\0\0\x22"
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_STREAM_FLAG = 1
_MP3_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}


class Content:
    """A file's bytes by their offset. Reading them leaves its position as it is."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.size = file, size
        self.head = self.at(0, 512)

    @property
    def position(self) -> int:
        """How far a decoder has read."""
        return self._file.tell()

    def at(self, offset: int, count: int) -> bytes:
        if isinstance(self._file, io.BytesIO):
            return self._file.getvalue()[offset : offset + count]
        return os.pread(self._file.fileno(), count, offset)


class Mp3Header(NamedTuple):
    """What an MP3's Xing frame states."""

    seconds: float
    covers_the_file: bool


def starts_as_mp3(content: Content) -> bool:
    return content.head.startswith(b"ID3") or content.head[:2] >= b"\xff\xe0"


def mp3_header(content: Content) -> Mp3Header | None:
    """Without a Xing frame, an MP3's length can only be guessed from its first bit rate."""
    start = 0
    if content.head.startswith(b"ID3"):  # its size has 7 bits a byte
        start = 10 + sum(byte << 7 * n for n, byte in enumerate(content.head[9:5:-1]))
    frame = content.at(start, 64).ljust(64, b"\0")
    place = max(frame.find(b"Xing", 0, 42), frame.find(b"Info", 0, 42))
    version, rate_code = frame[1] >> 3 & 3, frame[2] >> 2 & 3
    if place < 0 or frame[0] != 0xFF or version == 1 or rate_code == 3:
        return None
    flags, frames, size = struct.unpack_from(">3I", frame, place + 4)
    if flags & 3 != 3 or not frames:
        return None
    seconds = frames * (1152 if version == 3 else 576) / _MP3_RATES[version][rate_code]
    return Mp3Header(seconds, content.size - start - size in (0, _ID3V1_BYTES))


def wav_goes_on(content: Content) -> bool:
    """Whether samples follow the data's stated end, as when a recorder was killed."""
    place = 12
    for _ in range(_MAX_CHUNKS):
        header = content.head[place : place + 8] if place < 500 else content.at(place, 8)
        if len(header) < 8:
            return False
        name, size = struct.unpack("<4sI", header)
        place += 8 + size + size % 2
        if name == b"data":
            break
    else:
        return False
    if content.size - place <= (_SPARE_BYTES if size else 0):
        return False
    # Some writers leave out the byte that pads a chunk of odd size.
    following = [content.at(place - pad, 8).ljust(8, b"\0") for pad in range(1 + size % 2)]
    if any(header.startswith(b"RIFF") for header in following):
        raise _joined("WAV")
    return not any(_starts_chunk(header, content.size - place) for header in following)


def ogg_has_several_streams(content: Content) -> bool:
    """As joined files and video have. Raises AudioFault if the last stream does not end."""
    tail = content.at(max(0, content.size - 2**16), 2**16)
    page = _OGG_PAGE + tail.rpartition(_OGG_PAGE)[2]
    is_whole = len(page) >= 27 and len(page) >= _ogg_page_size(page)
    if not (is_whole and page[5] & _OGG_LAST_PAGE_FLAG):
        raise AudioFault("is cut short: its Ogg stream stops before its last page")
    if _OGG_FIRST_PAGE in content.at(1, min(_SCAN_BYTES, content.size)):
        return True
    # Of a long file only samples are read. In one stream, pages share a serial number and count up.
    places = range(_SCAN_BYTES, content.size, content.size // _OGG_SAMPLES + 1)
    samples = (content.at(place, 2**14).partition(_OGG_PAGE) for place in places)
    pages = [content.head, *(mark + rest for _, mark, rest in samples if len(rest) >= 27), page]
    serials, numbers = zip(*(struct.unpack_from("<2I", page, 14) for page in pages), strict=True)
    return len(set(serials)) > 1 or list(numbers) != sorted(numbers)


def ogg_links(content: Content) -> list[range]:
    """The bytes of each of the files that were joined to make this one."""
    starts, place, was_first = [0], 0, True
    while len(page := content.at(place, 27 + 255)) >= 27 and page.startswith(_OGG_PAGE):
        is_first = page.startswith(_OGG_FIRST_PAGE)  # a video starts with several such pages
        if is_first and not was_first:
            starts.append(place)
        place, was_first = place + _ogg_page_size(page), is_first
    return list(starmap(range, pairwise([*starts, content.size])))


def _ogg_page_size(page: bytes) -> int:
    """A page has 27 bytes, the last of which counts the sizes of the segments that follow."""
    return 27 + page[26] + sum(page[27 : 27 + page[26]])


def refuse_joined_flac(content: Content) -> None:
    """Looks for another stream in what the decoder has not used of the file."""
    for start in range(max(8, content.position - _READ_AHEAD_BYTES), content.size, _SCAN_BYTES):
        if _FLAC_START in content.at(start, min(_SCAN_BYTES + len(_FLAC_START), content.size)):
            raise _joined("FLAC")


def refuse_cut_or_joined(content: Content) -> None:
    """For the formats whose decoders would give a part of such a file, and no error."""
    if content.head.startswith(b"caff"):
        _check_caf(content)
    elif content.head.startswith(b"FORM"):
        _check_aiff(content)
    elif content.head[4:8] == b"ftyp":
        _check_mp4(content)
    elif content.head.startswith(_ASF_HEADER):
        _check_asf(content)


def _check_aiff(content: Content) -> None:
    end = 8 + int.from_bytes(content.head[4:8])
    if end < content.size and b"FORM" in content.at(end, 5):  # perhaps after a byte of padding
        raise _joined("AIFF")


def _check_mp4(content: Content) -> None:
    place = 0
    for _ in range(_MAX_CHUNKS):
        size, name, long_size = struct.unpack(">I4sQ", content.at(place, 16).ljust(16, b"\0"))
        if place and name == b"ftyp":
            raise _joined("MP4")
        place += long_size if size == 1 else size
        if not size or place >= content.size or name == b"moof":  # fragments may be joined
            return


def _check_asf(content: Content) -> None:
    """WMA and WMV. The file's properties give its size, unless it was written as a stream."""
    header = content.at(0, min(int.from_bytes(content.head[16:24], "little"), _SCAN_BYTES))
    properties = header.partition(_ASF_PROPERTIES)[2][:76].ljust(76, b"\0")
    size, flags = struct.unpack("<24xQ40xI", properties)
    if flags & _ASF_STREAM_FLAG or not size:
        return
    if size > content.size + _SPARE_BYTES:
        raise _cut_short(content, size)
    if size < content.size and content.at(size, 16) == _ASF_HEADER:
        raise _joined("WMA or WMV")


def _check_caf(content: Content) -> None:
    place = 8
    for _ in range(_MAX_CHUNKS):
        if len(header := content.at(place, 12)) < 12:
            return
        name, size = struct.unpack(">4sq", header)
        if name == b"caff":
            raise _joined("CAF")
        if size < 0:  # which says that the data goes on to the end
            return
        if (place := place + 12 + size) > content.size and name == b"data":
            raise _cut_short(content, place)
        if place > content.size:
            return


def _starts_chunk(header: bytes, bytes_left: int) -> bool:
    name, size = struct.unpack("<4sI", header)
    return name.startswith(b"ID3") or (all(32 <= byte < 127 for byte in name) and size < bytes_left)


def _cut_short(content: Content, stated_bytes: int) -> AudioFault:
    return AudioFault(f"is cut short: it has {content.size:,} of {stated_bytes:,} bytes")


def _joined(kind: str) -> AudioFault:
    return AudioFault(
        f"is several {kind} files joined end to end, which the format does not allow. Join their "
        "samples instead, as sox does"
    )
