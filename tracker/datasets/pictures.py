"""A picture file as the square that is stored with a data set."""

import hashlib
import warnings
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from tracker.errors import first_line

SIDE = 128
MAX_PIXELS = 150_000_000
_FORMATS = ("PNG", "JPEG", "WEBP")
_LEVELS_OF_16_BITS = 257


def read_picture(path: Path) -> tuple[str, bytes]:
    """The hash of its pixels, and a PNG: upright, in sRGB with alpha, and fitted with clear margins."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            opened.draft(None, (2 * SIDE, 2 * SIDE))
            square = _fitted(_as_rgba(ImageOps.exif_transpose(opened)))
    except UnidentifiedImageError:
        raise ValueError("is not a PNG, JPEG or WebP picture.") from None
    except Image.DecompressionBombError:
        raise ValueError(f"has more than {MAX_PIXELS:,} pixels.") from None
    except (OSError, ValueError, SyntaxError, EOFError, ImageCms.PyCMSError) as error:
        raise ValueError(f"cannot be read ({first_line(error)}).") from None
    return hashlib.sha256(square.tobytes()).hexdigest(), as_png(square)


def as_png(picture: Image.Image) -> bytes:
    file = BytesIO()
    picture.save(file, "PNG", compress_level=3)
    return file.getvalue()


def _as_rgba(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        return _from_16_bits(picture.convert("I"))
    rgba = picture.convert("RGBA")
    if profile := picture.info.get("icc_profile"):
        own = picture if picture.mode == "CMYK" else rgba.convert("L" if profile[16:20] == b"GRAY" else "RGB")
        standard = ImageCms.profileToProfile(own, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
        assert standard
        return Image.merge("RGBA", (*standard.split(), rgba.getchannel("A")))
    return rgba


def _from_16_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion would make all but the darkest levels white."""
    clear = grey.info.pop("transparency", None)
    levels = range(1 << 16)
    shade = grey.point([round(level / _LEVELS_OF_16_BITS) for level in levels], "L")
    return Image.merge("RGBA", (shade, shade, shade, grey.point([255 * (level != clear) for level in levels], "L")))


def _fitted(picture: Image.Image) -> Image.Image:
    width, height = (max(1, round(SIDE * length / max(picture.size))) for length in picture.size)
    square = Image.new("RGBA", (SIDE, SIDE))
    square.paste(picture.resize((width, height), Image.Resampling.BICUBIC), ((SIDE - width) // 2, (SIDE - height) // 2))
    return square
