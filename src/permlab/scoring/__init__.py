"""How outputs meet targets, and metrics and intervals in NumPy, for the verdict, the shuffle test and reports."""
