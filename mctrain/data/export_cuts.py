"""Writes a corpus as a lhotse cuts manifest, perhaps with precomputed features."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lhotse import Features, LilcomChunkyWriter, fastcopy
from lhotse.cut import MixedCut

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.readers.clips import ASSUMED_FORMAT, Clip, Command, entries
from mctrain.data.readers.cuts import parse_cut
from mctrain.data.readers.entry import Entry, Fault
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_path, line_writer
from mctrain.terminal import with_progress


def cuts_paths(path: Path, features: bool) -> list[Path]:
    """The files that `write_cuts` writes: the manifest, and with `features` their archive."""
    if not path.name.lower().endswith((".jsonl", ".jsonl.gz")):
        raise UserError(f"{path} must end in .jsonl or .jsonl.gz.")
    archive = path.absolute().with_name(path.name[: path.name.lower().rindex(".jsonl")] + ".lca")
    return [path, archive] if features else [path]


def write_cuts(corpus: Corpus, path: Path, origin: str | None, features: bool) -> list[str]:
    """Write a manifest, and return why each cut that is left out was.

    Args:
        corpus: Whose rows in use are written.
        path: Ends in `.jsonl` or `.jsonl.gz`.
        origin: A value for each cut's `origin` field.
        features: Whether to store 80 bins of fbank at 16 kHz, in a `.lca` file beside `path`.
    """
    archive, frontend = cuts_paths(path, features)[-1], Frontend()
    tags = {"origin": origin, "unscored_words": sorted(corpus.unscored_words)}
    faults = []
    with ExitStack() as stack:
        write = stack.enter_context(line_writer(path))
        if features:
            partial = stack.enter_context(atomic_path(archive))
            store = stack.enter_context(LilcomChunkyWriter(partial))
        for utterance in with_progress(corpus.each(corpus.rows), "Importing", len(corpus.rows)):
            if utterance.is_packed and not features:
                raise UserError(
                    "a manifest cannot point to audio in Shar's or other tars, or in Parquet. Use "
                    "the source as it is, or give --features."
                )
            try:
                utterance = _with_true_format(utterance)
                if features:
                    utterance = _with_features(utterance, frontend, store, archive)
                elif utterance.unopened:
                    utterance.samples()
            except UserError as error:
                faults.append(str(error))
                continue
            for name, value in tags.items():
                if value:
                    setattr(utterance.cut, name, value)
            write(utterance.manifest_line())
    return faults


def _with_true_format(utterance: Utterance) -> Utterance:
    """The index guesses the format of a pipe that it did not run. lhotse needs the true one."""
    cut, custom = utterance.cut, utterance.cut.supervisions[0].custom or {}
    if ASSUMED_FORMAT not in custom:
        return utterance
    command = Command(cut.recording.sources[0].source)
    [side], speaker = custom[ASSUMED_FORMAT], cut.supervisions[0].speaker
    clip = Clip(f"cut {cut.id}", cut.id, command, utterance.text, speaker, cut.start, cut.end)
    [entry] = entries([clip._replace(recording_id=cut.recording_id, side=side)], run_commands=True)
    if not isinstance(entry, Entry):
        raise UserError(entry.message if isinstance(entry, Fault) else f"cut {cut.id} is left out.")
    return replace(utterance, cut=parse_cut(entry.cut))


def _with_features(
    utterance: Utterance, frontend: Frontend, store: LilcomChunkyWriter, archive: Path
) -> Utterance:
    cut = utterance.cut
    if isinstance(cut, MixedCut):  # its features would be those of its tracks
        return utterance
    values = utterance.load(frontend).numpy()
    if not len(values):
        return utterance
    features = Features(
        type="kaldi-fbank",
        num_frames=len(values),
        num_features=frontend.mel_bins,
        frame_shift=1 / FRAMES_PER_SECOND,
        sampling_rate=frontend.sample_rate,
        start=cut.start,
        duration=cut.duration,
        storage_type=store.name,
        storage_path=str(archive),
        storage_key=store.write(cut.id, values),
        recording_id=cut.recording_id,
        channels=cut.channel,
    )
    return replace(utterance, cut=fastcopy(cut, features=features))
