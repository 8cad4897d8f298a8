"""Forced alignment: when each word and token of a known text is spoken."""
