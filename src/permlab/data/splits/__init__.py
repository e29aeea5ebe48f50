"""Splitting a file's rows into training, validation and test rows, without leaks between them."""
