# Cross-entropy for classes, and the absolute error for a regression target.
