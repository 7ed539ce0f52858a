"""Bytes as text, for a provider that limits a call's characters. It does not travel."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

_FIRST = 0x3400  # the 32,768 characters from here are each one UTF-16 unit, and none is a control or a space


@dataclass(frozen=True)
class Alphabet:
    encode: Callable[[bytes], str]
    decoder: str  # statements that turn the text's UTF-8, T, into the SIZE bytes B
    group: tuple[int, int]  # so many characters hold so many bytes

    def capacity(self, characters: int) -> int:
        return characters // self.group[0] * self.group[1]


def _encode_dense(data: bytes) -> str:
    """Fifteen rows of 16-bit words give their top bits to a sixteenth. Each row is one integer, for speed."""
    words = -(-len(data) // 30)
    width = 2 * words
    ones = int.from_bytes(b"\1\0" * words, "little")
    rows = [int.from_bytes(data[row * width : (row + 1) * width], "little") for row in range(15)]
    top_bits = sum((row >> 15 & ones) << index for index, row in enumerate(rows))
    rows = [*(row & ones * 0x7FFF for row in rows), top_bits]
    return b"".join((row + ones * _FIRST).to_bytes(width, "little") for row in rows).decode("utf-16-le")


_DECODE_DENSE = (
    "T=T.decode().encode('utf-16-le');w=len(T)//16;N=lambda b:int.from_bytes(b,'little');o=N(b'\\1\\0'*(w//2));"
    f"R=[N(T[i*w:i*w+w])-o*{_FIRST} for i in range(16)];"
    "B=b''.join((R[i]|(R[15]>>i&o)<<15).to_bytes(w,'little') for i in range(15))[:SIZE]"
)
BASE85 = Alphabet(lambda data: base64.b85encode(data).decode(), "import base64;B=base64.b85decode(T)", (5, 4))
DENSE = Alphabet(_encode_dense, _DECODE_DENSE, (16, 30))
