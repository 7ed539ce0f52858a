"""Carries out commands: checks them, has an executor run them, and says what came of them."""
