"""`eval` with untrained models. References are made from their own words, so errors are known."""

import csv
import json
import pickle

import pytest
from lhotse import CutSet, Recording, SupervisionSegment, fastcopy

import mctrain
from mctrain.config.compose import load_config
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, EvaluationSet, Source
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.evaluation.evaluate import decode_share, evaluate, join_shares
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.prepare.evaluation_sets import final_sets
from mctrain.prepare.setup import Setup


@pytest.fixture(scope="module")
def audio(speech):
    return sorted(speech["digits"].parent.glob("*.wav"))[:4]


def table(path, audio, texts):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ((a.stem, a, text) for a, text in zip(audio, texts, strict=False))
        csv.writer(file).writerows([("id", "audio", "text"), *rows])
    return path


def words_of(model, audio):
    return [h.text for h in mctrain.load(model).transcribe_all(audio, "digits", times=False)]


def scores(run, *arguments, status=0):
    return json.loads(run("eval", *arguments, "--json", status=status).out)["corpora"]


def test_each_data_gets_a_row_and_one_utterance_no_interval(untrained, run, audio, tmp_path):
    texts = words_of(untrained(), audio)
    first = table(tmp_path / "a/test.csv", audio, texts)
    second = table(tmp_path / "b/test.csv", audio[:1], ["NOT THIS " + texts[0]])
    options = untrained(), "--head=digits", "--data", first, "--data", second
    rows = scores(run, *options)
    assert {name: row["errors"] for name, row in rows.items()} == {"a/test.csv": 0, "b/test.csv": 2}
    assert rows["b/test.csv"]["wer_interval"] is None
    assert rows["a/test.csv"]["wer_interval"][1] > 0
    assert "twice" in run("eval", *options, "--data", first, status=2).err
    parts = "--data", "{path: x, part: dev}", "--part=test"
    assert "--part is test" in run("eval", *options[:2], *parts, status=2).err


def test_results_say_what_they_are(untrained, tiny, run, audio, tmp_path):
    texts = ["Äh, " + text for text in words_of(untrained(), audio)]
    data, model = table(tmp_path / "set.csv", audio, texts), tmp_path / "m.ckpt"
    settings = [f"corpora.digits.test={data}", "corpora.digits.unscored_words=['äh']"]
    config = load_config([*tiny, *settings, "corpora.commands.hold_out=0.1"])
    sets = final_sets(Setup.prepare(config))
    write_checkpoint(pack(mctrain.load(untrained()).network, sets), model)
    printed = run("eval", model, "--out", tmp_path / "out").out
    results = json.loads((tmp_path / "out/results.json").read_text())
    test, held = results["corpora"].values()
    assert results["model"]["path"] == str(model)
    assert (test["role"], held["role"], test["errors"]) == ("test", "held out", 0)
    assert test["data"]["sources"] == [{"path": str(data)}]
    assert test["search"] == {"output": "transducer", "beam": 4}
    assert test["scoring"]["unscored_words"] == ["äh"]
    for part in (str(model), str(data), "held out", "beam 4", "unscored words: äh"):
        assert part in printed
    assert scores(run, model, "--unscored-words=")["digits"]["deletions"] == 4
    assert scores(run, model, "--data", data, "--head=digits")["set"]["errors"] == 0
    given = untrained(), "--data", data, "--head=digits"
    assert scores(run, *given)["set"]["deletions"] == 4
    assert scores(run, *given, "--unscored-words=UM,ÄH")["set"]["errors"] == 0


def test_out_is_written_again_but_never_over_a_users_file(untrained, run, audio, tmp_path):
    data = table(tmp_path / "set.csv", audio[:1], ["ONE"])
    command = "eval", untrained(), "--data", data, "--head=digits", "--out", tmp_path
    run(*command)
    run(*command)
    (tmp_path / "hypotheses.jsonl").write_text("mine")
    assert "--overwrite" in run(*command, status=2).err
    assert (tmp_path / "hypotheses.jsonl").read_text() == "mine"
    run(*command, "--overwrite")


def test_what_a_reader_leaves_out_is_deleted(untrained, run, audio, tmp_path):
    cut = Recording.from_file(audio[0], "r").to_cut()
    whole = SupervisionSegment("a", "r", 0, cut.duration, text=words_of(untrained(), audio)[0])
    outside = SupervisionSegment("b", "r", 1, cut.duration + 5, text="ONE TWO THREE")
    cuts = [fastcopy(cut, id=s.id, supervisions=[s]) for s in (whole, outside)]
    CutSet(cuts).to_file(data := tmp_path / "cuts.jsonl")
    [row] = scores(run, untrained(), "--data", data, "--head=digits", status=1).values()
    assert (row["utterances"], row["errors"], row["deletions"]) == (2, 3, 3)
    assert list(row["left_out"]["deleted"].values()) == [1]


def test_a_perfect_chinese_result_has_no_errors(untrained, run, audio, tmp_path, monkeypatch):
    training = table(tmp_path / "train.csv", audio, ["今天天气很好", "我们去公园", "你好，世界"])
    model = untrained(f"corpora.digits.train={training}")
    perfect = Hypothesis("今天天气 很好", ())
    monkeypatch.setattr(Search, "__call__", lambda _, encoded, __: [perfect] * len(encoded))
    data = table(tmp_path / "set.csv", audio, ["今天，天气很好。", "今 天 天 气 很 好"])
    row = scores(run, model, "--data", data, "--head=digits")["set"]
    assert (row["errors"], row["words"], row["scoring"]["unit"]) == (0, 12, "mixed")
    words = mctrain.load(model).align(audio[0], "你好，世界", "digits").words
    assert [word.word for word in words] == ["你", "好，", "世", "界"]


def test_a_cased_head_has_both_figures_and_can_be_compared(untrained, run, audio, tmp_path):
    training = table(tmp_path / "train.csv", audio, ["one, two", "three four."])
    rules = "head.text.case=keep", "head.text.punctuation=keep"
    cased = untrained(f"corpora.digits.train={training}", *rules)
    data = table(tmp_path / "set.csv", audio, map(str.upper, words_of(cased, audio)))
    options = "--data", data, "--head=digits"
    row = scores(run, cased, *options, "--against", untrained(), "--against-head=commands")["set"]
    assert row["wer"] == row["against"]["our_wer"] == 0 < 50 < row["as_written"]["wer"]
    other = scores(run, untrained(), "--data", data, "--head=commands")["set"]
    assert (row["against"]["head"], row["against"]["wer"]) == ("commands", other["wer"])
    assert "With case and punctuation" in run("eval", cased, *options).out
    mistaken = "--against", untrained(), "--against-head=x"
    assert "digits, commands" in run("eval", cased, *options, *mistaken, status=2).err
    assert "needs --against" in run("eval", cased, *options, mistaken[2], status=2).err


def test_another_systems_file_is_compared(untrained, run, audio, tmp_path):
    data = table(tmp_path / "set.csv", audio[:2], ["ONE TWO", "SIX TEN"])
    (tmp_path / "text").write_text(f"{audio[0].stem} One, two.\n{audio[1].stem} [noise] Six\n")
    options = "--data", data, "--head=digits", "--against", tmp_path / "text"
    row = scores(run, untrained(), *options)["set"]
    assert (row["against"]["wer"], row["against"]["difference"]) == (25, row["wer"] - 25)


def test_the_shares_of_several_ranks_join_to_the_whole(untrained, audio, tmp_path):
    where = EvaluationSet([Source(str(table(tmp_path / "t.csv", audio, "ABCD")))], "digits")
    corpus, model = Corpus.for_evaluation("t", where, DataConfig()), mctrain.load(untrained())
    arguments = model.network, corpus, Search(model.network.head("digits"), SearchConfig())
    for ranks in (3, 5):
        shares = [pickle.dumps(decode_share(*arguments, rank, ranks)) for rank in range(ranks)]
        joined = join_shares(*arguments, list(map(pickle.loads, shares)))
        assert joined.utterances == evaluate(*arguments).utterances


def test_each_named_test_set_is_scored(untrained, tiny, run, audio, tmp_path):
    clean, other = (table(tmp_path / f"{n}.csv", audio[:n], ["ONE"] * n) for n in (1, 2))
    named = f"corpora.digits.test={{clean: {clean}, other: {{path: {other}}}, none: null}}"
    sets = load_config([*tiny, named]).final_sets()
    write_checkpoint(pack(mctrain.load(untrained()).network, sets), tmp_path / "m.ckpt")
    rows = scores(run, tmp_path / "m.ckpt")
    assert {name: (row["utterances"], row["head"]) for name, row in rows.items()} == {
        "digits.clean": (1, "digits"),
        "digits.other": (2, "digits"),
    }


def test_a_path_with_a_part_is_one_test_set(tiny):
    sets = load_config([*tiny, "corpora.digits.test={path: /x, part: dev}"]).final_sets()
    assert {name: where.sources for name, where in sets.items()} == {
        "digits": [Source("/x", "dev")]
    }
    with pytest.raises(UserError, match="Did you mean path"):
        load_config([*tiny, "corpora.digits.test={pth: /x, part: dev}"])


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        ("libri_giga", ["libri.clean", "libri.other", "giga"]),
        ("libri_giga_mini", ["libri", "giga"]),
        ("libri_wav2vec2", ["libri"]),
    ],
)
def test_the_test_sets_of_the_librispeech_recipes(recipe, names):
    assert list(load_config([f"+recipe={recipe}"]).final_sets()) == names
