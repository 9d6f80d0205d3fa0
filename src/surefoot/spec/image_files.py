"""Tell by a file's name whether the file is a picture, and whether it can have a thumbnail."""

MAX_THUMBNAILED_BYTES = 256 << 20
_READABLE = "avif bmp gif jp2 jpeg jpg pbm pgm png pnm ppm qoi sgi tga tif tiff webp"
_UNREADABLE = "cin dpx exr hdr heic jxl psd svg"
_WITH_THUMBNAILS = tuple(f".{each}" for each in _READABLE.split())
_SUFFIXES = (*_WITH_THUMBNAILS, *(f".{each}" for each in _UNREADABLE.split()))


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def can_have_thumbnail(path: str) -> bool:
    return path.lower().endswith(_WITH_THUMBNAILS)
