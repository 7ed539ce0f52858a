"""Carries variables in and out as data only, between any versions of Python, numpy and pandas."""
