"""What every study's figures share. They take plain values, so that a job and a command draw the same picture."""

import textwrap
import warnings
from importlib.metadata import distribution
from io import BytesIO

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure

BAR, MARK, GUIDE = "#3b6ea5", "#c44e52", "#777777"
DPI = 130

# A fallback for Japanese. Importing the font's package would put it in place of the user's own font.
font_manager.fontManager.addfont(
    str(distribution("matplotlib-fontja").locate_file("matplotlib_fontja/fonts/ipaexg.ttf"))
)
rcParams["font.family"] = [*rcParams["font.family"], "IPAexGothic"]


def rendered(figure: Figure, form: str) -> bytes:
    picture = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, format=form, dpi=DPI)
    return picture.getvalue()


def png(figure: Figure) -> bytes:
    return rendered(figure, "png")


def wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=4))
