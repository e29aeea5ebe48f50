"""The shuffle test: how much of a trained model's score rests on order. Texts and lists need no torch."""
