"""Find which elements of a model's input may move, which stay and which are padding, without calling the model.

`adapters.read` is the entry point. It returns an `Elements` object: `Items` for texts and lists, `DataRows` for
permlab's `Rows`, `Tensors` for arrays, or `CustomReorder` for an example that comes with a `reorder=` function.
"""
