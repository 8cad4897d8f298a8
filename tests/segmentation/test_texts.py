"""Finding a recording's text, and reading it as people and programs save it."""

import pytest

from mctrain.segmentation.collection import find_recordings
from mctrain.segmentation.texts import Text


def label_of(path, *cues):
    timed = (f"00:00:{n:02}.000 --> 00:00:{n + 1:02}.000\n{cue}\n\n" for n, cue in enumerate(cues))
    path.write_text("".join(timed))
    text = Text.read(path)
    return text.written(0, len(text.keys))


@pytest.mark.parametrize("line_break", ["<br>", "<BR/>", "<br />", "\\N"])
def test_a_line_break_in_a_cue_parts_words(tmp_path, line_break):
    assert label_of(tmp_path / "a.srt", f"fifty{line_break}<i>t</i>wo") == "fifty two"


@pytest.mark.parametrize(
    ("cues", "label"),
    [
        ([" \na<00:00:00.500><c> b</c>", "a b\n ", "a b\nc", "c\n ", "c\nc", "c\n "], "a b c c"),
        (["a", "a\nb", "a\nb\nc", "b\nc\nd", "c\nd\ne"], "a b c d e"),
        (["No.", "No.", "Yes.", "Why?"], "No. No. Yes. Why?"),
    ],
)
def test_rolling_captions_give_each_line_once_and_a_spoken_repeat_stays(tmp_path, cues, label):
    assert label_of(tmp_path / "a.vtt", *cues) == label


def test_a_line_with_no_words_is_in_no_label():
    text = Text.of("♪♪\nIt ended.\n\n* * *\n[Music]\n— And began!\n-----")
    assert (text.written(0, 2), text.written(2, 4)) == ("It ended.", "— And began!")


@pytest.mark.parametrize("name", ["talk.en.srt", "talk.wav.txt", "Talk.vtt"])
def test_a_misnamed_text_beside_a_named_file_is_pointed_out(tmp_path, capsys, name):
    for path in ("talk.wav", name, "other.txt"):
        (tmp_path / path).touch()
    [recording] = find_recordings([tmp_path / "talk.wav"], tmp_path / "out")
    said = capsys.readouterr().err
    assert recording.text is None
    assert name in said
    assert "other.txt" not in said


def test_two_formats_of_one_recording_are_pointed_out(tmp_path, capsys):
    for name in ("talk.wav", "talk.mp3", "talk.txt"):
        (tmp_path / name).touch()
    assert len({r.id for r in find_recordings([tmp_path], tmp_path / "out")}) == 2
    assert "kept twice" in capsys.readouterr().err
