"""A synthetic set like the paper's: drawn vehicles, each in some of a palette's colours, named in two languages."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from tracker.datasets.pictures import SIDE

_OVERSAMPLING = 4
_GLASS, _TYRE, _HUB, _LAMP, _OUTLINE = "#cfe6f2", "#26262b", "#c4c7cc", "#ffe9a3", "#33343a"
_COLOURS_A_VEHICLE = 5, 8

# The earlier a colour stands, the more vehicles get it, as frequent colours are part of what the paper asks about.
_PALETTE = {
    "red": ("レッド", "#d92b2b"),
    "blue": ("ブルー", "#2457d6"),
    "white": ("ホワイト", "#f1f1ee"),
    "black": ("ブラック", "#232326"),
    "green": ("グリーン", "#2b9c45"),
    "yellow": ("イエロー", "#f4d11f"),
    "grey": ("グレー", "#8b8e94"),
    "orange": ("オレンジ", "#f2851d"),
    "light blue": ("ライトブルー", "#93c8f5"),
    "dark red": ("ダークレッド", "#78141c"),
    "pink": ("ピンク", "#f29bbd"),
    "purple": ("パープル", "#7d3fb0"),
}


class _Vehicle(NamedTuple):
    """Seen from its side. A polygon is x, y, x, y, ... in pixels, and a wheel is its x and its radius."""

    japanese: str
    body: Sequence[int]
    windows: Sequence[Sequence[int]]
    wheels: Sequence[tuple[int, int]]


def _box(left: int, top: int, right: int, bottom: int) -> list[int]:
    return [left, top, right, top, right, bottom, left, bottom]


_GROUND = 100
_VEHICLES = {
    "sedan": _Vehicle(
        "セダン",
        [6, 90, 6, 68, 26, 64, 40, 46, 80, 46, 96, 64, 122, 70, 122, 90],
        [[33, 64, 43, 50, 58, 50, 58, 64], [62, 50, 78, 50, 90, 64, 62, 64]],
        [(30, 11), (98, 11)],
    ),
    "van": _Vehicle(
        "バン",
        [10, 90, 10, 34, 88, 34, 104, 60, 118, 66, 118, 90],
        [[68, 40, 85, 40, 97, 60, 68, 60]],
        [(32, 11), (96, 11)],
    ),
    "bus": _Vehicle(
        "バス",
        [3, 91, 3, 36, 120, 36, 125, 44, 125, 91],
        [*(_box(left, 43, left + 16, 60) for left in range(9, 90, 20)), _box(109, 43, 121, 68)],
        [(28, 10), (98, 10)],
    ),
    "truck": _Vehicle(
        "トラック",
        [4, 88, 4, 24, 82, 24, 82, 78, 87, 78, 87, 46, 110, 46, 123, 66, 123, 88],
        [[93, 51, 107, 51, 116, 66, 93, 66]],
        [(20, 10), (43, 10), (104, 10)],
    ),
    "pickup": _Vehicle(
        "ピックアップ",
        [5, 85, 5, 62, 54, 62, 54, 40, 84, 40, 96, 60, 123, 63, 123, 85],
        [[60, 45, 81, 45, 90, 60, 60, 60]],
        [(28, 14), (100, 14)],
    ),
    "sports car": _Vehicle(
        "スポーツカー",
        [4, 93, 4, 62, 16, 62, 13, 71, 30, 70, 48, 58, 70, 58, 90, 72, 124, 82, 124, 93],
        [[39, 71, 50, 62, 68, 62, 81, 72]],
        [(27, 11), (100, 11)],
    ),
    "tractor": _Vehicle(
        "トラクター",
        [20, 82, 22, 24, 64, 24, 68, 56, 90, 56, 90, 36, 96, 36, 96, 56, 114, 58, 114, 82],
        [[28, 30, 59, 30, 62, 52, 27, 52]],
        [(38, 23), (98, 12)],
    ),
    "minicar": _Vehicle(
        "軽自動車",
        [26, 92, 26, 60, 34, 44, 74, 44, 88, 64, 102, 72, 102, 92],
        [[32, 63, 38, 49, 52, 49, 52, 63], [56, 49, 71, 49, 81, 63, 56, 63]],
        [(42, 9), (87, 9)],
    ),
}


def write_sample(folder: Path, seed: int = 0) -> dict[str, Path]:
    """Draws the pictures, and returns a table of them for each language."""
    chance, rows = random.Random(seed), []
    for name, vehicle in _VEHICLES.items():
        # Drawn without replacement, with weights (Efraimidis and Spirakis 2006).
        order = {colour: chance.random() ** (place + 3) for place, colour in enumerate(_PALETTE)}
        least = sorted(order.values())[-chance.randint(*_COLOURS_A_VEHICLE)]
        for colour, (japanese, paint) in _PALETTE.items():
            if order[colour] >= least:
                file = f"{name}-{colour}.png".replace(" ", "_")
                _drawn(vehicle, paint).save(folder / file)
                in_japanese = file, f"{japanese}の{vehicle.japanese}", japanese, vehicle.japanese
                rows.append({"en": (file, f"{colour} {name}", colour, name), "ja": in_japanese})
    tables = {language: folder / f"captions-{language}.csv" for language in rows[0]}
    for language, path in tables.items():
        with path.open("w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([("file", "caption", "colour", "object"), *(row[language] for row in rows)])
    return tables


def _drawn(vehicle: _Vehicle, paint: str) -> Image.Image:
    picture = Image.new("RGBA", (SIDE * _OVERSAMPLING,) * 2)
    pen = ImageDraw.Draw(picture)

    def polygon(points: Sequence[int], fill: str) -> None:
        pen.polygon([_OVERSAMPLING * each for each in points], fill, _OUTLINE, _OVERSAMPLING)

    polygon(vehicle.body, paint)
    for window in vehicle.windows:
        polygon(window, _GLASS)
    front, floor = vehicle.body[-2:]
    polygon(_box(front - 7, floor - 10, front, floor - 4), _LAMP)
    for x, radius in vehicle.wheels:
        centre = _OVERSAMPLING * x, _OVERSAMPLING * (_GROUND - radius)
        pen.circle(centre, _OVERSAMPLING * radius, _TYRE)
        pen.circle(centre, _OVERSAMPLING * radius / 2, _HUB)
    return picture.reduce(_OVERSAMPLING)
