"""The arithmetic of secure sums: fixed-point numbers modulo 2¹²⁸, and the random masks that are added to them.

A number is held as two unsigned 64-bit words, the low one first, so `words` is always shaped (numbers, 2).
`secure_sums.py` calls this.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedgeom.utils.lazy import np

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import CipherContext

_SCALE, _WORD = 2.0**48, 2.0**64
LARGEST_SUM = 2.0**78
"""Half of what the words can hold. A sum beyond it shows that masks did not cancel."""
_BLOCK = 8000
"""So many numbers stay in the processor's cache, which makes masking four times as fast."""


def to_words(values: np.ndarray) -> np.ndarray:
    """Return round(v·2⁴⁸) in two's complement, for a flat array of float64 values v within `LARGEST_SUM`."""
    scaled = np.rint(values * _SCALE)
    high = np.rint(scaled / _WORD)
    low = scaled - high * _WORD  # This is exact, and lies within ±2⁶³.
    words = np.empty((len(values), 2), np.int64)
    words[:, 0] = np.where(low == _WORD / 2, -low, low)
    words[:, 1] = high.astype(np.int64) - (low < 0)
    return words.view(np.uint64)


def from_words(words: np.ndarray) -> np.ndarray:
    """Return the float64 values that these words stand for. It is the inverse of `to_words`."""
    low, high = words.view(np.int64).T
    return ((high + (low < 0)) * _WORD + low) / _SCALE


def add_into(total: np.ndarray, words: np.ndarray) -> None:
    """Add `words` to `total` in place, modulo 2¹²⁸."""
    total += words
    total[:, 1] += total[:, 0] < words[:, 0]


def mask_stream(secret: bytes, context: bytes) -> CipherContext:
    """Return a source of random bytes that only the holders of `secret` can compute, and that differs by `context`.

    It is ChaCha20, with a zero nonce, under the key that HKDF-SHA256 derives from the two. Its output is what
    it makes of zeros.
    """
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    key = HKDF(SHA256(), length=32, salt=None, info=context).derive(secret)
    return Cipher(algorithms.ChaCha20(key, nonce=bytes(16)), mode=None).encryptor()


def masked(values: np.ndarray, added: Sequence[CipherContext], subtracted: Sequence[CipherContext]) -> np.ndarray:
    """Return the words of a flat array, plus a mask from each stream of `added`, less one from each of `subtracted`."""
    words, buffer, zeros = np.empty((len(values), 2), np.uint64), bytearray(16 * _BLOCK), memoryview(bytes(16 * _BLOCK))
    for start in range(0, len(values), _BLOCK):
        block = to_words(values[start : start + _BLOCK].astype(np.float64))
        mask = np.frombuffer(buffer, "<u8", block.size).reshape(block.shape)
        carries = np.zeros(block.shape, np.int16)  # Counting them for both words is quicker than picking the low one.
        for stream in added:
            stream.update_into(zeros[: block.nbytes], buffer)
            block += mask
            carries += block < mask
        for stream in subtracted:
            stream.update_into(zeros[: block.nbytes], buffer)
            carries -= block < mask
            block -= mask
        block[:, 1] += carries[:, 0].astype(np.uint64)
        words[start : start + _BLOCK] = block
    return words
