"""Each user has one colour, wherever the page shows them."""

import hashlib


def colour(user: str) -> str:
    """Return a colour that depends only on the name, and is light enough for dark text."""
    digest = hashlib.sha256(user.encode(errors="replace")).digest()
    lightness, chroma = 70 + digest[2] % 3 * 7, 0.09 + digest[3] % 2 * 0.06
    # In OKLCH, equal steps of hue look equally large. In HSL, a third of all hues look green.
    return f"oklch({lightness}% {chroma:.2f} {int.from_bytes(digest[:2]) % 360})"
