"""From words, levels and a text to cuts, on made-up recordings whose every word is known."""

import numpy as np
import pytest

from mctrain.decoding.hypothesis import Word
from mctrain.errors import UserError
from mctrain.inference.alignment.matching import matches
from mctrain.segmentation.cutting import cut_recording
from mctrain.segmentation.recognition import Recognition
from mctrain.segmentation.settings import CutRules
from mctrain.segmentation.texts import Text

SHORT = CutRules(min_seconds=0, max_seconds=3)


def recording(*phrases, pause=0.4, unsure=(), missed=(), spikes=False):
    """Each word sounds for 0.4 s. Also gives each phrase's true start and end."""
    words, spans, time = [], [], pause
    for phrase in phrases:
        start = time
        for word in phrase.split():
            times = (time + 0.12, time + 0.2) if spikes else (time, time + 0.4)
            if word not in missed:
                words.append(Word(word, *times, 0.2 if word in unsure else 0.99))
            time += 0.4
        spans.append((start, time))
        time += pause
    levels = np.full(round(100 * time), -12, "<f2")
    for start, end in spans:
        levels[round(100 * start) : round(100 * end)] = 0
    return Recognition({"duration": time}, tuple(words), levels.tobytes()), spans


def cut(recognition, text, rules=SHORT):
    spans = cut_recording(recognition, text and Text.of(text), rules)
    return [s.text for s in spans if not s.reason], [(s.reason, s.text) for s in spans if s.reason]


def test_cuts_keep_the_text_as_written_without_what_was_not_spoken():
    said, _ = recording("well my t shirt is red", "nobody wrote this down", "she said so today")
    text = "CHAPTER I\r\n\r\n— “Well, my T-shirt\r\nis red!” —\r\nShe said so, today.\r\nThe End"
    kept, rejected = cut(said, text)
    assert kept == ["— “Well, my T-shirt is red!” —", "She said so, today."]
    assert rejected == [
        ("not in the text", ""),
        ("not spoken", "CHAPTER I"),
        ("not spoken", "The End"),
    ]


@pytest.mark.parametrize(
    ("written", "unsure", "is_kept"),
    [
        ("we saw the horse run 1984", (), False),
        ("we saw the horse run 1984", ("dog",), False),
        ("we saw the horse run 1985", ("dog",), True),
        ("we saw the dog run 1984", (), False),
        ("we saw the dog run 19.85", (), False),
        ("we saw the dogs run 1985", (), True),
        ("we saw the big dog run 1985", (), False),
        ("we saw dog run 1985", (), False),
    ],
)
def test_a_difference_passes_only_if_the_model_may_be_at_fault(written, unsure, is_kept):
    said, _ = recording("we saw the dog run 1985", unsure=unsure)
    assert cut(said, written)[0] == [written] * is_kept


def test_a_word_that_the_model_missed_at_a_pause_is_not_left_out_of_a_label():
    said, _ = recording("one two three four", "five six seven eight", missed=["four"])
    kept, _ = cut(said, "one two three four five six seven eight")
    assert "one two three" not in kept


@pytest.mark.parametrize("lead_in", ["ANN:", ">> Dr. Lee:", "[door slams]", "- (laughs)"])
def test_a_speakers_name_or_a_sound_does_not_cost_the_phrase_after_it(lead_in):
    said, _ = recording("are you all ready", "so we left it there")
    kept, rejected = cut(said, f"Are you all ready?\n{lead_in} So we left it there.")
    assert kept == ["Are you all ready?", "So we left it there."]
    assert rejected == [("not spoken", lead_in)]


def test_a_script_without_spaces_is_cut_and_gains_none():
    said, _ = recording("我 们 今 天 很 好", "他 说 明 年 再 来")
    assert cut(said, "我们今天很好。他说明年再来！")[0] == ["我们今天很好。", "他说明年再来！"]


def test_without_a_text_the_unsure_phrases_go():
    said, _ = recording("a b c", "d e f", "g h i", unsure=["e"])
    assert cut(said, None) == (["a b c", "g h i"], [("low confidence", "d e f")])


def test_what_is_too_short_or_has_no_pause_is_rejected():
    said, _ = recording("a", "b c d e f g h i j k", "l m n", pause=2.5)
    kept, rejected = cut(said, None, CutRules(1.5, 3))
    assert (kept, [reason for reason, _ in rejected]) == (["l m n"], ["too short", "no pause"])


def test_a_stop_within_the_last_word_is_no_pause():
    said, [(_, end), _] = recording("of movable types", "now as all", pause=0.5, spikes=True)
    levels = said.levels
    levels[round(100 * end) - 26 : round(100 * end) - 10] = -12
    said = Recognition(said.recording, said.words, levels.astype("<f2").tobytes())
    assert cut_recording(said, None, CutRules(0, 2))[0].end > end


@pytest.mark.parametrize("seed", range(30))
def test_cuts_hold_just_their_words_and_all_the_text_is_accounted_for(seed):
    rng = np.random.default_rng(seed)

    def phrase():
        return " ".join(f"w{n}" for n in rng.integers(300, size=rng.integers(3, 9)))

    phrases, lines, whole = [phrase() for _ in range(60)], [], 0
    for line in phrases:
        lines += [phrase()] * (rng.random() < 0.05)
        if (fate := rng.random()) > 0.1:
            lines.append(line if fate > 0.2 else line.replace(" ", " wrong ", 1))
            whole += (fate > 0.2) * len(line.split())
    said, times = recording(*phrases, pause=rng.uniform(0.15, 1), spikes=seed % 2)
    spans = cut_recording(said, Text.of("\n".join(lines)), CutRules(1, 10))
    cuts = [span for span in spans if not span.reason]
    for one in cuts:
        inside = [
            p for p, (a, b) in zip(phrases, times, strict=True) if one.start <= a < b <= one.end
        ]
        assert one.text == " ".join(inside)
        assert not any(a < edge < b for a, b in times for edge in (one.start, one.end))
        assert 1 <= one.seconds <= 10.001
    assert sum(len(one.text.split()) for one in cuts) > 0.85 * whole
    assert sorted(" ".join(s.text for s in spans).split()) == sorted(" ".join(lines).split())


def test_a_chapter_is_found_in_a_book_and_in_repeats_of_itself():
    book = [str(n) for n in np.random.default_rng(0).zipf(1.3, 100_000)]
    chapter = ["x" if n % 20 == 10 else word for n, word in enumerate(book[60_000:61_000])]
    agreed = matches(book, chapter)
    assert {m.text - m.hypothesis for m in agreed} == {60_000}
    assert sum(m.size for m in agreed) == 950
    assert sum(m.size for m in matches(book[60_000:61_000] * 5, chapter * 5)) == 5 * 950


def test_subtitles_give_their_words_in_the_order_of_time(tmp_path):
    srt = "\ufeff2\r\n00:00:05,000 --> 00:00:06,000\r\n<i>R&amp;D</i>\r\n42\r\n\r\n"
    srt += "1\r\n00:00:01,000 --> 00:00:02,000\r\nHello, there\r\n"
    vtt = "WEBVTT\n\nNOTE a note\n\nfirst\n00:01.000 --> 00:02.000 align:start\n<v Ann>Hello, "
    vtt += (
        "<00:01.500><c>there</c>\n\nNOTE another\n\nsecond\n00:05.000 --> 00:06.000\nR&amp;D\n42\n"
    )
    for name, content in (("a.SRT", srt), ("a.vtt", vtt)):
        (tmp_path / name).write_bytes(content.encode())
        assert Text.read(tmp_path / name).source.split() == ["Hello,", "there", "R&D", "42"]
    for name, content, cause in (("b.srt", "Hello", "no cue"), ("b.txt", "\n...", "no words")):
        (tmp_path / name).write_text(content)
        with pytest.raises(UserError, match=cause):
            Text.read(tmp_path / name)
