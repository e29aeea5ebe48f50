"""Fitting and testing with Lightning."""
