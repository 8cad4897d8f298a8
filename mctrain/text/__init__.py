"""From a transcript as written to token ids, and back."""
