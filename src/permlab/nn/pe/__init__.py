"""Positional encodings, one scheme a file."""
