"""`permlab inspect`: a page about one trained run.

`rows` reads the rows, `scoring` runs the model on them, and `figures` and `viewer` show the results on the `page`.
"""
