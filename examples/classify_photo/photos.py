"""A photo as an ImageNet classifier expects it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def load_photo(path: Path) -> np.ndarray:
    """float32[1, 3, 224, 224]: upright, cropped to its middle, and normalised."""
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    square = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=1 / 16)
    pixels = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[np.newaxis]
