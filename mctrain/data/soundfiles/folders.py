"""Finds the audio files under a folder."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from mctrain.data.soundfiles.audio_file import AudioFault
from mctrain.data.soundfiles.opening import open_audio

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".oga", ".aiff", ".aif"),
    *(".aifc", ".caf", ".au", ".w64", ".rf64", ".wave", ".wma", ".amr", ".mp2", ".m4b", ".mka"),
    *(".weba", ".ac3", ".ape", ".wv", ".spx", ".mp4", ".webm", ".mkv", ".mov", ".m4v", ".avi"),
    *(".wmv", ".flv", ".mpg", ".mpeg", ".3gp", ".ogv", ".mts", ".m2ts"),
)
# What often lies beside audio, and need not be opened to see that it is something else.
_OTHER_SUFFIXES = (
    *(".txt", ".lab", ".srt", ".vtt", ".textgrid", ".ctm", ".stm", ".json", ".jsonl", ".csv"),
    *(".tsv", ".md", ".html", ".xml", ".yaml", ".pdf", ".jpg", ".jpeg", ".png", ".gz", ".zip"),
    *(".tar", ".npy", ".lca", ".ckpt", ".pt", ".py"),
)


class FolderListing(NamedTuple):
    audio: list[Path]
    passed_over: list[Path]  # all else: other files, hidden ones, and folders that were not entered


def list_audio(folder: Path) -> FolderListing:
    """All under `folder`, sorted. Links are followed, but no folder is entered twice.

    A file is audio if its suffix says so, or else if it opens as audio.
    """
    listing, entered, waiting = FolderListing([], []), set(), deque([folder])
    while waiting:
        try:
            status = (current := waiting.popleft()).stat()
            is_new = (identity := (status.st_dev, status.st_ino)) not in entered
            entries = sorted(os.scandir(current), key=lambda entry: entry.name) if is_new else None
        except OSError:
            entries = None
        if entries is None:
            listing.passed_over.append(current)
            continue
        entered.add(identity)
        for entry in entries:
            path = current / entry.name
            if entry.name.startswith("."):
                listing.passed_over.append(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112, as it never raises
                waiting.append(path)  # last, so that a folder goes by its real name if it has one
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft(path)
            else:
                (listing.audio if is_audio(path) else listing.passed_over).append(path)
    return FolderListing(*map(sorted, listing))


def audio_files(folder: Path) -> list[Path]:
    return list_audio(folder).audio


def is_audio(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
        return True
    if suffix in _OTHER_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with open_audio(path):
            return True
    except AudioFault:
        return False
