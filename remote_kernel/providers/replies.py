"""Validators for the shapes of replies, built on first use because pydantic is slow to import."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter


@cache
def adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
