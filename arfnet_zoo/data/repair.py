"""Mending files whose pixels are intact, which viewers show but Pillow refuses."""

import struct

PNG_START, JPEG_START, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"\xff\xd9"
_PICTURE_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND"}


def repairs(data: bytes) -> list[bytes]:
    """Mended versions of a file. Its pixels are intact if they all give the same picture."""
    if data.startswith(PNG_START):
        return [bare_png(data)]
    if data.startswith(JPEG_START):
        # The decoder reads the filler only if it still lacks pixels.
        return [data + _JPEG_END, data + b"\x5a\xa5" * 32 + _JPEG_END]
    return []


def bare_png(data: bytes) -> bytes:
    """A PNG without its text and profiles, which may be damaged or expand without limit."""
    kept, start = bytearray(PNG_START), len(PNG_START)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind in _PICTURE_CHUNKS:
            kept += memoryview(data)[start : start + length + 12]
        start += length + 12
    return bytes(kept)
