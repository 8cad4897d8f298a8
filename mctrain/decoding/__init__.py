"""Greedy and beam search, language models and hotwords."""
