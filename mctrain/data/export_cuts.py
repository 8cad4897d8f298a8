"""Writes a corpus as a lhotse cuts manifest, perhaps with precomputed features."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lhotse import Features, LilcomChunkyWriter, fastcopy
from lhotse.cut import MixedCut

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.readers import shar
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_path, line_writer
from mctrain.terminal import with_progress


def write_cuts(corpus: Corpus, path: Path, origin: str | None, features: bool) -> list[str]:
    """Returns why each cut that is left out was. Features go to a `.lca` file beside `path`."""
    if not path.name.lower().endswith((".jsonl", ".jsonl.gz")):
        raise UserError(f"{path} must end in .jsonl or .jsonl.gz.")
    if not features and any(shar.recognizes(Path(index.source.path)) for index in corpus.indexes):
        raise UserError(
            "a manifest cannot point to audio in Shar's tars. Use it as it is, or give --features."
        )
    tags = {"origin": origin, "unscored_words": sorted(corpus.unscored_words)}
    archive = path.absolute().with_name(path.name[: path.name.lower().rindex(".jsonl")] + ".lca")
    faults = []
    with ExitStack() as stack:
        write = stack.enter_context(line_writer(path))
        if features:
            partial = stack.enter_context(atomic_path(archive))
            store = stack.enter_context(LilcomChunkyWriter(partial))
        for utterance in with_progress(corpus.each(corpus.rows), "Importing", len(corpus.rows)):
            try:
                if features:
                    utterance = _with_features(utterance, store, archive)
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


def _with_features(utterance: Utterance, store: LilcomChunkyWriter, archive: Path) -> Utterance:
    cut, frontend = utterance.cut, Frontend()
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
