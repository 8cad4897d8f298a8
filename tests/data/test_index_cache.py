"""An index is built again exactly when it must be."""

import gc
import os
import pickle
import shutil

import numpy as np
import pytest
import soundfile

import mctrain
from mctrain.config.compose import load_config
from mctrain.data import index as indexing
from mctrain.data import index_inputs
from mctrain.data.index import Index
from mctrain.data.index_cache import remove_stale_indexes
from mctrain.data.readers import table
from mctrain.data.source import DataConfig, Source
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.prepare.evaluation_sets import final_corpora, validation_corpora
from mctrain.prepare.setup import Setup


def write(path, seconds=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(
        path,
        np.random.default_rng(list(path.name.encode())).normal(0, 0.1, int(8000 * seconds)),
        8000,
    )


@pytest.fixture
def listing(tmp_path):
    for n in range(12):
        write(tmp_path / f"set/wav/{n}.wav")
    path = tmp_path / "set/a.csv"
    path.write_text("audio,text\n" + "".join(f"wav/{n}.wav,AB\n" for n in range(12)))
    return path


@pytest.fixture
def index(tmp_path):
    return lambda path, **options: Index.open(
        Source(str(path)), DataConfig(str(tmp_path / "cache")), **options
    )


@pytest.fixture(params=["few", "many"])
def _size(request, monkeypatch):
    if request.param == "many":
        monkeypatch.setattr(index_inputs, "MANY_FILES", 2)


def entries(tmp_path):
    return list(tmp_path.glob("cache/index/*/v*"))


def test_a_second_start_neither_parses_the_listing_nor_looks_at_every_file(
    listing, index, monkeypatch
):
    monkeypatch.setattr(index_inputs, "MANY_FILES", 2)
    first, seen, stamp = index(listing), [], index_inputs._stamp
    monkeypatch.delattr(table, "clips")
    monkeypatch.setattr(index_inputs, "_stamp", lambda path: seen.append(path) or stamp(path))
    assert index(listing).folder == first.folder
    assert len(seen) == 4  # the listing, two files and their folder
    write(listing.parent / "wav/1.wav", 2)
    monkeypatch.undo()
    assert index(listing, is_thorough=True).seconds[1] == 2


@pytest.mark.usefixtures("_size")
def test_a_chmod_a_touch_or_a_new_neighbour_costs_nothing(listing, index):
    first = index(listing).folder
    for path in (listing, *listing.parent.glob("wav/*")):
        path.chmod(0o600)
    listing.touch()
    (listing.parent / "wav/notes.md").touch()
    assert index(listing).folder == index(listing).folder == first


def test_an_edit_is_seen_though_size_and_time_stay(listing, index):
    index(listing)
    before = listing.stat()
    listing.write_text(listing.read_text().replace("AB", "BA"))
    os.utime(listing, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert set(index(listing).texts()) == {"BA"}


def test_an_old_entry_goes_once_no_run_uses_it(listing, index, tmp_path):
    old = index(listing)
    listing.write_text(listing.read_text() + "wav/0.wav,C\n")
    assert (len(index(listing)), len(entries(tmp_path))) == (13, 2)
    assert remove_stale_indexes(tmp_path / "cache") == (0, 0)
    assert list(old.texts()) == ["AB"] * 12
    del old
    gc.collect()
    assert [index(listing).folder] == entries(tmp_path)
    listing.unlink()
    gc.collect()
    count, size = remove_stale_indexes(tmp_path / "cache")
    assert (count, size > 1000, entries(tmp_path)) == (1, True, [])


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_purged_or_emptied_file_of_the_cache_is_made_again(listing, tmp_path, damage):
    config = load_config(
        [f"corpora.a.train={listing}", f"data.cache_dir={tmp_path}/cache", "encoder=tiny"]
    )

    def files():
        return {
            p.name: p
            for p in (tmp_path / "cache").rglob("*")
            if p.is_file() and "lock" not in p.name
        }

    expected = Setup.prepare(config).fingerprints
    for name in files():
        gc.collect(0)
        damage(files()[name])
        setup = Setup.prepare(config)
        assert setup.fingerprints == expected
        assert len(setup.corpora[0].utterances(setup.pools[0].rows)) == 12
        del setup


@pytest.mark.usefixtures("_size")
@pytest.mark.parametrize("arrival", ["link", "above", "mended", "replaced"])
def test_audio_that_arrives_later_is_seen(listing, index, tmp_path, arrival):
    wav = listing.parent / "wav"
    if arrival == "link":
        shutil.rmtree(wav)
        wav.symlink_to(tmp_path / "disk")
    elif arrival == "above":
        shutil.rmtree(wav)
    elif arrival == "mended":
        (wav / "7.wav").write_text("no audio")
    index(listing)
    if arrival == "replaced":
        (wav / "7.wav").unlink()
    for n in range(12) if arrival in ("link", "above") else [7]:
        write(
            {"link": tmp_path / "disk", "above": tmp_path / "wav"}.get(arrival, wav) / f"{n}.wav", 3
        )
    assert index(listing).seconds[7] == 3


@pytest.mark.usefixtures("_size")
def test_a_folder_of_transcripts_may_gain_or_change_one(listing, index):
    folder = listing.parent / "wav"
    for n in range(12):
        (folder / f"{n}.txt").write_text("A")
    index(folder)
    (folder / "7.txt").write_text("B")
    assert "B" in index(folder).texts()
    write(folder / "more/deep/x.wav")
    (folder / "more/deep/x.lab").write_text("C")
    assert "C" in index(folder).texts()


def test_a_run_opens_each_source_once_and_pickles_it_by_its_folder(listing, monkeypatch):
    opened, look = [], indexing.current_entry
    monkeypatch.setattr(indexing, "current_entry", lambda *a: opened.append(a) or look(*a))
    setup = Setup.prepare(load_config([f"corpora.a.train={listing}", "corpora.a.hold_out=0.2"]))
    assert len([*validation_corpora(setup), *final_corpora(setup)[0]]) == 2
    assert len(opened) == 1
    [corpus] = setup.corpora
    assert corpus.indexes[0].keys.tobytes() not in (content := pickle.dumps(corpus))
    assert list(pickle.loads(content).texts()) == ["AB"] * len(corpus.rows)


def test_eval_uses_the_runs_cache_and_the_data_root(listing, untrained, run, tmp_path, monkeypatch):
    config = load_config([f"corpora.digits.train={listing}", f"corpora.digits.test={listing}"])
    write_checkpoint(
        pack(mctrain.load(untrained()).network, config.final_sets()), tmp_path / "run/model.ckpt"
    )
    (tmp_path / "kept").mkdir()
    (tmp_path / "run/config.yaml").write_text(
        "{corpora: {}, head: {}, heads: {}, trainer: {}, optimizer: {}, "
        f"data_root: {tmp_path}, data: {{cache_dir: {tmp_path}/kept}}}}"
    )
    shutil.move(listing.parent, tmp_path / "disk/set")
    monkeypatch.setenv("MCTRAIN_DATA", str(tmp_path / "disk"))
    assert f"{tmp_path}/disk/set/a.csv" in run("eval", tmp_path / "run", "--beam=1").out
    assert len(list(tmp_path.glob("kept/index/*/v*"))) == 1
