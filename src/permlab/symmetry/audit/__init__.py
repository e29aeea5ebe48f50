"""The audit: which reorderings a model cannot see. `steps.py` shows it from top to bottom."""
