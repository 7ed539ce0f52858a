"""Untrusted events to safe Jupyter outputs. Every output passes through here."""
