"""Losses, metrics and confidence intervals, which training, the verdict, the shuffle test and reports share."""
