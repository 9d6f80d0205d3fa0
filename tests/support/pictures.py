"""Small image files, written without an imaging library."""

import struct
import zlib


def png(width, height, colour=(200, 30, 30), rows=None):
    """A picture of one colour. With fewer `rows` than its height, the file is incomplete."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(colour) * width) * (rows or height))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def grey_tiff(values):
    """One row of 16-bit grey pixels."""
    pixels = struct.pack(f"<{len(values)}H", *values)
    tags = {256: len(values), 257: 1, 258: 16, 259: 1, 262: 1, 273: 8, 278: 1, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    return header + pixels + struct.pack("<H", len(tags)) + entries + b"\0\0\0\0"
