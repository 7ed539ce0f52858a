"""Restores what a cell needs, and reports what it changed."""
