"""From a config to corpora, tokenizers and a model with its initial weights. No Lightning."""
