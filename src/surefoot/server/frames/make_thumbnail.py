"""A program that reads an image from stdin, and writes a WebP thumbnail of it to stdout.

Its argument is the thumbnail's longest side in pixels. If it cannot read the image, it prints the
reason and exits with status 2. A job can write any bytes, so they are decoded here, under limits,
and never in the server. The program imports nothing from Surefoot, so that it starts quickly.
"""

import resource
import sys
import warnings
from typing import IO, cast

from PIL import Image, ImageOps, UnidentifiedImageError

_MAX_PIXELS = 80_000_000
_MAX_MEMORY_BYTES = 1 << 30
_MAX_CPU_SECONDS = 30
# Pillow reads more formats, but it runs Ghostscript for EPS, and the rarer readers are less tested.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "SGI")
_FORMAT_WITHOUT_SIGNATURE = "TGA"
_SQUARES_ALONG_A_SIDE = 32
_SQUARE_GREYS = (110, 150)


def _with_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip such values at 255, which makes most scientific images white.
        image = image.convert("F")
        darkest, brightest = cast(tuple[float, float], image.getextrema())
        scale = 255 / ((brightest - darkest) or 1)
        image = image.point(lambda value: (value - darkest) * scale).convert("L")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _on_checkerboard(image: Image.Image) -> Image.Image:
    """Show which parts are transparent. On a plain page, a black or white matte would vanish."""
    square = max(1, max(image.size) // _SQUARES_ALONG_A_SIDE)
    columns, rows = (length // square + 1 for length in image.size)
    greys = bytes(_SQUARE_GREYS[(x + y) % 2] for y in range(rows) for x in range(columns))
    board = Image.frombytes("L", (columns, rows), greys)
    board = board.resize((columns * square, rows * square), Image.Resampling.NEAREST)
    board = board.crop((0, 0, *image.size)).convert("RGB")
    board.paste(image, mask=image)
    return board


def write_thumbnail(source: IO[bytes], target: IO[bytes], side: int) -> None:
    with Image.open(source, formats=(*_FORMATS, _FORMAT_WITHOUT_SIGNATURE)) as original:
        original.draft(None, (side, side))
        ImageOps.exif_transpose(original, in_place=True)
        image = _with_eight_bits(original)
        image.thumbnail((side, side))
        if image.mode == "RGBA":
            image = _on_checkerboard(image)
        image.save(target, "WEBP", quality=85, method=2)


def _limit(kind: int, most: int) -> None:
    _, allowed = resource.getrlimit(kind)
    most = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
    resource.setrlimit(kind, (most, most))


def main() -> int:
    _limit(resource.RLIMIT_DATA, _MAX_MEMORY_BYTES)
    _limit(resource.RLIMIT_CPU, _MAX_CPU_SECONDS)
    _limit(resource.RLIMIT_CORE, 0)
    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        write_thumbnail(sys.stdin.buffer, sys.stdout.buffer, int(sys.argv[1]))
        return 0
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        print(f"the image has more than {_MAX_PIXELS // 1_000_000} million pixels.")
    except MemoryError:
        print("the image needs too much memory.")
    except UnidentifiedImageError:
        print("the file is not in an image format that Surefoot can read.")
    except (OSError, ValueError, SyntaxError):
        print("the image is damaged or incomplete.")
    return 2


if __name__ == "__main__":
    sys.exit(main())
