"""Scripts that are written without spaces between words."""

import re

# Thai, Lao, Tibetan, Myanmar, Khmer, and the characters and kana of Chinese and Japanese.
_UNSPACED = (
    "[\u0e00-\u109f\u1780-\u17ff"
    "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_LETTER, _GAP = re.compile(_UNSPACED), re.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")


def is_unspaced(text: str) -> bool:
    return bool(_LETTER.search(text))


def joined(words: list[str]) -> str:
    """With spaces, except inside such a script."""
    return _GAP.sub("", " ".join(words))
