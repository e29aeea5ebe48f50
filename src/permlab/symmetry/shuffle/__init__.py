"""The shuffle test, which measures how much a trained model relies on order.

Start with `shuffling.py`. It reads the rows, wraps the model in a `runner.ModelRunner`, and hands that to `scores.py`,
`choices.py` or `embeddings.py`, by the kind of output. Each of those returns a `result.ShuffleTest`.
"""
