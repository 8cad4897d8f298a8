"""Train one speech recogniser on many corpora at once."""
