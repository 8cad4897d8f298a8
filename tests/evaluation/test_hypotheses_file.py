import pytest

from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source
from mctrain.errors import UserError
from mctrain.evaluation.hypotheses_file import read_hypotheses


@pytest.fixture
def read(speech, tmp_path):
    """Reads a file against a corpus of the utterances `a` and `b`."""
    audio = speech["digits"].with_name("digits-train-0000.wav")
    (tmp_path / "set.csv").write_text(f"id,audio,text\na,{audio},ONE\nb,{audio},TWO\n")
    corpus = Corpus.open("set", [Source(str(tmp_path / "set.csv"))], DataConfig())

    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        texts = read_hypotheses(tmp_path / name, [corpus])["set"]
        return {key[0]: text.strip() for key, text in texts.items()}

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("text", "b\na Yes, sir\n"),
        ("text", "\ufeffa  Yes, sir\r\n\r\nb [noise] <unk>\r\n"),
        ("out.txt", "my audio/a.wav\tYes, sir\nC:\\audio\\b.WAV\t\n"),
        ("x.hyp", "Yes, sir (a)\n(b)\n"),
        ("x.trn", "Yes%2C sir (all-0-a)\n(all-1-b)\n"),
        ("x.csv", 'ID,Text\na,"Yes, sir"\nb,\n'),
        ("x.csv", "System B\n\nutt_id;text;hypothesis\na;ONE;Yes, sir\nb;TWO;\n"),
        ("x.jsonl", '{"id": "a", "text": "Yes, sir"}\n{"audio": "x/b.flac", "text": ""}\n'),
        (
            "nemo.json",
            '{"audio_filepath": "a.wav", "text": "ONE", "pred_text": "Yes, sir"}\n'
            '{"audio_filepath": "b.wav", "text": "TWO", "pred_text": ""}\n',
        ),
    ],
)
def test_each_usual_form_reads(read, name, text):
    assert read(name, text) == {"a": "Yes, sir", "b": ""}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("text", "a one\n", "no line for 1 of the 2 utterances of set, such as b"),
        ("text", "a one\nb two\na won\n", "line 1 and 3"),
        ("text", "x one\n", "Line 1 is for 'x', and their ids are like 'a'"),
        ("text", "a\nb\n", "has no hypotheses"),
        ("text", "", "has no hypotheses"),
        ("x.trn", "one (a)\ntwo\n", "line 2 does not end with an id"),
        ("x.csv", "a,one\nb,two\n", "needs a header"),
        ("x.tsv", "a\tONE\tone\nb\tTWO\ttwo\n", "several columns"),
        ("x.csv", "id,text\na,yes, sir\nb,two\n", "line 2 has more than 2 cells"),
        ("x.jsonl", '{"id": "a", "text": null}\n', "line 1: `text` must be text"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(read, name, text, cause):
    with pytest.raises(UserError, match=cause):
        read(name, text)


def test_lines_for_other_utterances_are_named(read, capsys):
    read("text", "a one\nb two\nc three\n")
    assert "line 3, for 'c'" in capsys.readouterr().err
