"""Positional encodings, with a file for each scheme and its variants."""
