"""The shuffle test: how much a trained model relies on order. `shuffling.py` shows it from top to bottom."""
