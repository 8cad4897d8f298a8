"""Fbank at a byte a value, so that costly audio is decoded once."""
