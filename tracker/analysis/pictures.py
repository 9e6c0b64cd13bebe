"""What every study's figures share. They take plain values, so that a job and a command draw the same picture."""

import textwrap
import warnings
from io import BytesIO

from matplotlib.figure import Figure

BAR, MARK, GUIDE = "#3b6ea5", "#c44e52", "#777777"


def rendered(figure: Figure, form: str) -> bytes:
    picture = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, format=form, dpi=130)
    return picture.getvalue()


def png(figure: Figure) -> bytes:
    return rendered(figure, "png")


def wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=4))
