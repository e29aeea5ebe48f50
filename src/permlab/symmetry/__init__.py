"""What a model is blind to (`audit/`), and how much it relies on order (`shuffle/`). Both work on anyone's model.

The two tools share the rest: `adapters` calls the model, `inputs/` finds what may move in its input, `outputs` reads
what it returns, and `guard` leaves it as it was. Rows of texts or lists need no torch until they are audited.
"""
