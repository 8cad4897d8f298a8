"""The one way to read audio: it gives a file's true samples, or the true reason why it cannot."""

from mctrain.data.soundfiles.audio_file import TOLERANCE_SECONDS, AudioFault, AudioFile
from mctrain.data.soundfiles.folders import AUDIO_SUFFIXES, audio_files, list_audio
from mctrain.data.soundfiles.opening import open_audio
from mctrain.data.soundfiles.samples import check_length, mono_blocks, read_span

__all__ = [
    "AUDIO_SUFFIXES",
    "TOLERANCE_SECONDS",
    "AudioFault",
    "AudioFile",
    "audio_files",
    "check_length",
    "list_audio",
    "mono_blocks",
    "open_audio",
    "read_span",
]
