from mctrain.evaluation.scoring import Score


def test_errors_are_pooled():
    nine = "A B C D E F G H I"
    assert (Score.of("YES", "NO") + Score.of(nine, nine)).wer == 10


def test_each_kind_of_error_is_counted():
    score = Score.of("A B C D E F", "A X C E F G")
    assert (score.substitutions, score.deletions, score.insertions) == (1, 1, 1)
    assert (Score.of("", "A B").insertions, Score.of("A B", "").deletions) == (2, 2)


def test_text_without_spaces_has_a_character_error_rate():
    score = Score.of("你好世界", "你好 世间")
    assert (score.wer, score.cer) == (200, 25)


def test_a_tie_between_substitutions_and_gaps_goes_as_in_sclite():
    score = Score.of("A B C", "X Y A")
    assert (score.substitutions, score.deletions, score.insertions) == (3, 0, 0)
