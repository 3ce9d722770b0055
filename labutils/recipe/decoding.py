"""One file to one small square picture, with as little work as keeps the quality."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from labutils.images.decoding import read_rgb
from labutils.images.formats import UnreadableImage, read_header

try:
    import cv2
    import simplejpeg

    HAS_FAST_DECODER = True
except ImportError:  # Pillow gives the same pictures, more slowly
    HAS_FAST_DECODER = False

# For each EXIF orientation: whether to swap the axes, then the steps down and across.
UPRIGHT = {
    1: (False, 1, 1), 2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip
GENTLE_SHRINK = 1.5  # past this, blending only the four nearest pixels would alias
_LOST_PIXELS = re.compile("premature end|bad Huffman code|instead of RST", re.IGNORECASE)


def decode_small(path: str, size: int) -> np.ndarray:
    """The whole picture as upright 8-bit RGB, stretched to `size` by `size`."""
    header = read_header(path)
    if HAS_FAST_DECODER and header.format == "JPEG" and header.components != 4:
        data = Path(path).read_bytes()
        try:  # at the fewest eighths of its size that still cover the square
            pixels = simplejpeg.decode_jpeg(data, min_height=size, min_width=size)
        except ValueError as error:  # Pillow forgives the harmless faults, but also these
            if _LOST_PIXELS.search(str(error)):
                raise UnreadableImage(path, f"damaged: {error}") from None
        else:
            swap, down, across = UPRIGHT[header.orientation]
            square = _resize(pixels, size)
            return (square.swapaxes(0, 1) if swap else square)[::down, ::across]
    return _resize_with_pillow(read_rgb(path, at_least=(size, size)), size)


def _resize(pixels: np.ndarray, size: int) -> np.ndarray:
    shorter, longer = sorted(pixels.shape[:2])
    if longer <= GENTLE_SHRINK * size:
        return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_LINEAR)
    if shorter >= size:  # INTER_AREA averages only when both sides shrink
        return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return _resize_with_pillow(Image.fromarray(pixels), size)


def _resize_with_pillow(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3))
