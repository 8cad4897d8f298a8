"""From a transcript as written to token ids, and back."""

BLANK = 0  # the id of no token
WORD_MARK = "▁"  # sentencepiece's space
