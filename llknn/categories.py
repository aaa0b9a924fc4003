"""Categories as numbers, so that a raw row stays one array of floats.

A code is made from the category's text alone. So files, batches and models agree on it with no
list of categories to share, and a new category needs no room.
"""

import unicodedata
from collections.abc import Iterable

import numpy as np
import xxhash

# A digest gives a code's sign, its mantissa and five bits of its exponent: 29 bits in all.
_DIGEST_BITS, _FIXED_BITS = 0x8FFFFFFF, 0x30000000


def category_codes(texts: Iterable[str | None]) -> np.ndarray:
    """Finite float32 values other than 0, and NaN for no text. Case and padding do not count."""
    plain = [
        " ".join(unicodedata.normalize("NFC", text or "").casefold().split()) for text in texts
    ]
    encoded = (text.encode(errors="surrogatepass") for text in plain)
    digests = np.fromiter(map(xxhash.xxh32_intdigest, encoded), np.uint32, len(plain))
    codes = (digests & _DIGEST_BITS | _FIXED_BITS).view(np.float32)
    codes[[not text for text in plain]] = np.nan
    return codes
