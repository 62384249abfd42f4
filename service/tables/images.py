"""Decoding of PNG and JPEG images to pixel arrays.

Pillow is imported inside functions, because most tables have no images.
"""

import io
import re
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from service.errors import InvalidInputError, PayloadTooLargeError, ServiceError
from service.tables import limits

if TYPE_CHECKING:
    from PIL.Image import Image

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
SIGNATURE = re.escape(PNG_SIGNATURE) + rb"|\xff\xd8\xff"
# A JPEG is downscaled during decoding, but to no less than this multiple of the requested size.
MIN_JPEG_DRAFT_SCALE = 4
THUMBNAIL_SIZE = 32
# The maximum difference that JPEG rounding causes between the channels of a gray pixel.
GRAY_TOLERANCE = 2.5 / 255


def has_image_signature(head: bytes) -> bool:
    """Return whether `head` starts with the PNG or JPEG signature."""
    return re.match(SIGNATURE, head) is not None


def decode_image(data: bytes, size: int, color: bool) -> NDArray[np.float64]:
    """Decode a PNG or JPEG file to an array of shape (size, size, 3 if `color` else 1).

    The EXIF orientation is applied, and the aspect ratio is not preserved. Values range from 0
    (black) to 1 (white). Raise InvalidInputError if `data` cannot be decoded.
    """
    if not has_image_signature(data):
        raise InvalidInputError("invalid_image", "The image is neither PNG nor JPEG.")
    try:
        image = _open_image(data)
        image.draft(None, (MIN_JPEG_DRAFT_SCALE * size, MIN_JPEG_DRAFT_SCALE * size))
        square = _resize_to_square(image, size, color)
    except ServiceError:
        raise
    # Pillow's decoders raise many exception types for corrupt data.
    except Exception as error:
        raise InvalidInputError("invalid_image", "The image is truncated or corrupt.") from error
    return np.broadcast_to(square, (size, size, 3 if color else 1)).copy()


def has_color(data: bytes) -> bool:
    """Return whether the image file `data` has a non-gray pixel after it is downscaled.

    The channel count is not sufficient, because grayscale images are often saved as RGB.
    """
    thumbnail = decode_image(data, THUMBNAIL_SIZE, color=True)
    return bool(np.ptp(thumbnail, axis=2).max() > GRAY_TOLERANCE)


def _open_image(data: bytes) -> Image:
    """Parse the image header and check the pixel count, without decoding the pixels."""
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    image = (PngImageFile if data.startswith(PNG_SIGNATURE) else JpegImageFile)(io.BytesIO(data))
    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
        raise PayloadTooLargeError(
            "image_too_large",
            f"The image has {image.width:,} × {image.height:,} pixels; "
            f"the limit is {limits.MAX_IMAGE_PIXELS:,}.",
        )
    return image


def _resize_to_square(image: Image, size: int, color: bool) -> NDArray[np.float64]:
    """Return `image` as a (size, size, channels) array in [0, 1].

    The EXIF orientation is applied, and transparent pixels become white.
    """
    from PIL.Image import Resampling

    if image.mode == "I;16":
        opaque, max_value = _composite_gray16_on_white(image), 65535
    else:
        opaque, max_value = _composite_on_white(image).convert("RGB" if color else "L"), 255
    resized = opaque.resize((size, size), Resampling.BILINEAR)
    square = np.asarray(_apply_exif_orientation(resized, source=image), np.float64)
    return np.clip(square.reshape(size, size, -1) / max_value, 0, 1)


def _apply_exif_orientation(resized: Image, source: Image) -> Image:
    """Transpose `resized` according to the EXIF orientation of `source`, from which it was made.

    Transposing `source` instead would copy the full-size image, and change the resampled pixels.
    """
    from PIL.ExifTags import Base
    from PIL.ImageOps import exif_transpose

    # exif_transpose rewrites any other EXIF data, which fails if that data is malformed.
    resized.info = {}
    resized.getexif()[Base.Orientation] = source.getexif().get(Base.Orientation, 1)
    return exif_transpose(resized)


def _composite_on_white(image: Image) -> Image:
    """Return `image` with its transparent areas composited on a white background."""
    from PIL.Image import new

    if not image.has_transparency_data:
        return image
    foreground, background = image.convert("RGBA"), new("RGB", image.size, "white")
    background.paste(foreground, mask=foreground)
    return background


def _composite_gray16_on_white(image: Image) -> Image:
    """Convert a 16-bit grayscale `image` to floats, with transparent pixels set to white.

    Pillow's own conversions clip 16-bit values at 255 instead of scaling them.
    """
    from PIL.Image import fromarray

    gray = np.asarray(image).astype(np.float32)
    gray[gray == image.info.get("transparency", -1)] = 65535
    return fromarray(gray)
