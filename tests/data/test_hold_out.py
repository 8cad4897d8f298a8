"""A cut that was trained on is never scored as held out. Cuts are known here by their samples."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile

from mctrain.config.compose import load_config
from mctrain.data.corpus import Corpus
from mctrain.data.identity import KEYS, id_hash, lowest_among_copies
from mctrain.data.source import DataConfig
from mctrain.errors import UserError
from mctrain.migrations import format_1_id_hash
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.prepare import hold_out
from mctrain.prepare.check.run import check
from mctrain.prepare.evaluation_sets import final_corpora, final_sets
from mctrain.prepare.setup import Setup

COUNT = 60


def write_audio(folder, is_uniform=False):
    """Clip N starts with the sample N. Uniform clips all have one length and one of two texts."""
    folder.mkdir(parents=True)
    for n in range(COUNT + 20):
        samples = np.random.default_rng(n).integers(-999, 999, 8000 + 16 * n * (not is_uniform))
        samples[0] = n
        soundfile.write(folder / f"{n}.wav", samples.astype(np.int16), 16000)
    return [(f"u{n}", folder / f"{n}.wav", "AB"[n % 2]) for n in range(COUNT + 20)]


def write_listing(path, rows):
    if path.suffix == ".csv":  # whose ids follow from the paths
        path.write_text("audio,text\n" + "".join(f"{audio},{text}\n" for _, audio, text in rows))
    elif path.suffix == ".tsv":
        path.write_text(
            "".join("\t".join(map(str, r)) + "\n" for r in [("id", "audio", "text"), *rows])
        )
    else:
        cuts = []
        for name, audio, text in rows:
            cut = lhotse.Recording.from_file(audio, name).to_cut()
            cut.supervisions = [lhotse.SupervisionSegment(name, name, 0, cut.duration, text=text)]
            cuts.append(cut)
        lhotse.CutSet(cuts).to_file(path)
    return path


def clips(corpus):
    return sorted(round(u.audio()[0][0] * 32768) for u in corpus.each(corpus.rows))


def settings(listing, *more, share=0.2):
    sizes = "encoder=tiny", "encoder.layers=1"
    return load_config([f"corpora.a.train={listing}", f"corpora.a.hold_out={share}", *sizes, *more])


def saved(setup):
    state = {"split": setup.hold_outs.split.stored(), "MixDataModule": {"cuts": setup.fingerprints}}
    return pack(Recognizer(setup.spec), final_sets(setup)) | state


def parts(setup):
    return clips(setup.corpora[0]), clips(final_corpora(setup)[0][-1])


def moved(rows, folder):
    rows[0][1].parent.rename(folder)
    return [(name, folder / audio.name, text) for name, audio, text in rows]


@pytest.mark.parametrize("is_uniform", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
@pytest.mark.parametrize("change", ["move", "delete", "add", "renumber", "correct", "all"])
def test_the_held_cuts_outlive_a_change_of_the_data(tmp_path, suffix, change, is_uniform):
    every = write_audio(tmp_path / "audio", is_uniform)
    listing = write_listing(tmp_path / f"set{suffix}", rows := every[:COUNT])
    first = Setup.prepare(settings(listing))
    (trained, held), checkpoint = parts(first), saved(first)
    assert (len(held), sorted(trained + held)) == (12, list(range(COUNT)))
    if change in ("add", "all"):
        rows = every[::-1]
    if change in ("delete", "renumber", "all"):
        rows = [row for n, row in enumerate(rows) if n % 3]
    if change in ("renumber", "all"):
        rows = [(f"u{n}", audio, text) for n, (_, audio, text) in enumerate(rows)]
    if change in ("move", "all"):
        rows = moved(rows, tmp_path / "elsewhere")
    if change == "correct":
        rows = [(name, audio, text + "A") for name, audio, text in rows]
    write_listing(listing, rows)
    present = sorted(int(audio.stem) for _, audio, _ in rows)
    if (suffix, change, is_uniform) == (".jsonl", "all", True):  # nothing is left to know them by
        with pytest.raises(UserError, match="none of the 12 cuts"):
            Setup.prepare(settings(listing), checkpoint)
        return
    expected = [n for n in held if n in present]
    assert clips(Corpus.for_evaluation("a", final_sets(first)["a"], DataConfig())) == expected
    resumed = Setup.prepare(settings(listing), checkpoint)
    assert parts(resumed) == ([n for n in present if n not in held], expected)
    assert (f"{12 - len(expected)} of its 12" in str(final_corpora(resumed)[1])) == (
        expected != held
    )
    assert resumed.changed_corpora(checkpoint) == ([] if change == "move" else ["a"])


@pytest.fixture
def base(tmp_path):
    rows = write_audio(tmp_path / "audio")
    setup = Setup.prepare(settings(listing := write_listing(tmp_path / "set.csv", rows[:COUNT])))
    write_checkpoint(saved(setup), tmp_path / "base.ckpt")
    return rows, listing, setup, f"init_from={tmp_path / 'base.ckpt'}"


def test_a_larger_share_or_a_fine_tune_holds_out_nothing_that_was_trained_on(base, tmp_path):
    rows, listing, first, start = base
    trained, held = parts(first)
    resumed = Setup.prepare(settings(listing, share=0.5), saved(first))
    assert parts(resumed) == (trained, held)
    assert "only 12 cuts are held out" in final_corpora(resumed)[1][0]
    more = write_listing(tmp_path / "more.csv", moved(rows, tmp_path / "elsewhere"))
    _, now = parts(Setup.prepare(settings(more, start)))
    assert (len(now), set(held) - set(now), set(now) & set(trained)) == (16, set(), set())


def test_an_old_heads_hold_out_loses_the_cuts_that_a_fine_tune_trains_on(base, tmp_path):
    rows, _, first, start = base
    some = write_listing(tmp_path / "some.tsv", rows[30:])
    [old], _ = final_corpora(Setup.prepare(settings(some, start, share="null")))
    assert clips(old) == [n for n in parts(first)[1] if n < 30]
    assert old.where.held.lost == 12 - len(old.rows) > 0


@pytest.mark.parametrize("hashes", [2**16, 16])
def test_a_hold_out_that_comes_too_late_is_not_called_one(base, monkeypatch, hashes):
    monkeypatch.setattr(hold_out, "_MAX_TRAINED_HASHES", hashes)
    whole = Setup.prepare(settings(base[1], share="null"))
    late = Setup.prepare(settings(base[1]), saved(whole))
    assert "had been trained on" in final_sets(late)["a"].held.doubt


def test_no_other_corpus_trains_on_the_held_cuts(base):
    setup = Setup.prepare(settings(base[1], f"corpora.b.train={base[1]}"))
    assert clips(setup.corpora[1]) == clips(setup.corpora[0]) == parts(base[2])[0]


@pytest.mark.parametrize(
    "pattern",
    ["sp0.9-{}", "sp1.1-rev1-{}", "rev2_{}", "{}-reverb", "{}-babble", "{}_sp0.9", "{}-sp1.1",
     "{}_sp1.1_rvb", "sp0.9/{}", "speed0.9-{}", "{}_vp1.3"],
)  # fmt: skip
def test_a_perturbed_id_is_a_copy(pattern):
    assert id_hash(pattern.format("spk1-u7")) >> 16 == id_hash("spk1-u7") >> 16
    assert id_hash(pattern.format("spk1-u8")) >> 16 != id_hash("spk1-u7") >> 16


@pytest.mark.parametrize("suffix", [".tsv", ".jsonl"])
def test_copies_stay_together(tmp_path, suffix):
    rows = write_audio(tmp_path / "audio")
    perturbed = [(f"sp0.9-u{n}", *rows[n + 40][1:]) for n in range(40)]
    twins = [(f"twin{n}", *rows[n][1:]) for n in range(40)]
    if suffix == ".tsv":
        twins = [
            (name, shutil.copy(audio, tmp_path / f"{name}.wav"), t) for name, audio, t in twins
        ]
    listing = write_listing(tmp_path / f"set{suffix}", rows[:40] + perturbed + twins)
    trained, held = parts(Setup.prepare(settings(listing)))
    assert (len(held), {n % 40 for n in held} & {n % 40 for n in trained}) == (24, set())


def test_lhotses_copies_of_neighbouring_cuts_stay_apart(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 320000), 16000)
    whole = lhotse.Recording.from_file(tmp_path / "a.wav").to_cut()
    whole.supervisions = [
        lhotse.SupervisionSegment(f"s{n}", "a", n, 1, text="A" * (n % 3 + 1)) for n in range(20)
    ]
    cuts = whole.trim_to_supervisions().to_eager()
    (cuts + cuts.perturb_speed(0.9).modify_ids(lambda name: name[::-1])).to_file(
        tmp_path / "c.jsonl"
    )
    [held], _ = final_corpora(Setup.prepare(settings(tmp_path / "c.jsonl")))
    starts = [round(u.cut.start / u.cut.duration) for u in held.each(held.rows)]
    assert (len(starts), len(set(starts))) == (8, 4)


def test_stretches_are_copies_if_they_share_over_half_of_the_shorter():
    spans = [(1, 0, 100), (1, 40, 100), (1, 130, 50), (1, 135, 5), (2, 0, 100), (1, 180, 50)]
    keys = np.array([(n << 16, *span, 0) for n, span in enumerate(spans)], KEYS)
    assert lowest_among_copies(keys, np.arange(6)).tolist() == [0, 0, 2, 2, 4, 5]


def test_check_finds_a_held_cut_in_training_in_another_format(base, tmp_path):
    rows, listing, first, _ = base
    n = parts(first)[1][0]
    soundfile.write(tmp_path / "x.flac", soundfile.read(rows[n][1], dtype="int16")[0], 16000)
    other = write_listing(tmp_path / "other.csv", [("", tmp_path / "x.flac", "A")])
    [fault] = check(settings(listing, f"corpora.b.train={other}"), 0).faults
    assert (fault.corpus, "held out of a" in fault.message) == ("b", True)


def test_results_say_that_a_sample_is_scored(base, run, tmp_path, monkeypatch):
    rows, listing, first, _ = base
    write_listing(listing, [row for n, row in enumerate(rows) if n != parts(first)[1][0]])
    monkeypatch.setattr(Corpus.for_evaluation.__func__, "__defaults__", (None, 5, None))
    printed = run("eval", tmp_path / "base.ckpt", "--beam=1", "--out", tmp_path / "out").out
    entry = json.loads((tmp_path / "out/results.json").read_text())["corpora"]["a"]
    assert entry["data"]["held_out"] == {"cuts": 12, "lost": 1, "scored": 5, "doubt": None}
    assert (entry["role"], entry["utterances"]) == ("held out", 5)
    assert "sample: 5 of 11" in printed


def test_a_run_of_0_2_0_is_scored_on_the_cuts_that_it_held(run, tmp_path):
    old = Path(__file__).parents[1] / "training/run_of_0.2.0"
    shutil.copy(old / "model.ckpt", tmp_path)

    def ids(folder):
        return [json.loads(line)["id"] for line in (folder / "hypotheses.jsonl").open()]

    for n, (model, role) in enumerate([(old, "held out"), (tmp_path, "maybe trained")]):
        assert role in run("eval", model, "--beam=1", "--out", tmp_path / str(n)).out
        assert ids(tmp_path / str(n)) == ids(old)


def test_an_old_run_whose_data_changed_scores_only_what_it_listed(base, tmp_path):
    rows, _, _, _ = base
    listing = write_listing(tmp_path / "old.tsv", rows[:COUNT])
    held = sorted(range(COUNT), key=lambda n: format_1_id_hash(f"u{n}"))[:12]
    lines = ({"corpus": "a", "id": f"u{n}", "reference": rows[n][2]} for n in held)
    (tmp_path / "hypotheses.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "config.yaml").touch()
    write_listing(listing, rows[20:])
    where = replace(settings(listing).final_sets()["a"], held=None)
    corpus = Corpus.for_evaluation("a", where, DataConfig(), tmp_path)
    assert clips(corpus) == sorted(n for n in held if n >= 20)
    assert corpus.where.held.lost == sum(n < 20 for n in held) > 0
