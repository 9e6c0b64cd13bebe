"""Holding out pairs, recolouring captions, the control's vectors, and measures of pictures."""

import warnings
from collections import Counter
from io import BytesIO
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tracker.analysis.imaging.sheets import Tile, lines_of, pages
from tracker.datasets.pictures import as_png
from tracker.datasets.records import Example
from tracker.methods.captions import Cell, held_out_cells, qualified, recoloured
from workers.imaging.gallery import Gallery, object_mask
from workers.imaging.vectors import OneHot

CELLS = st.lists(st.builds(Cell, st.sampled_from("abcdef"), st.sampled_from("uvwxyz")), max_size=40)


@given(CELLS, st.integers(0, 7))
def test_every_colour_and_object_stays_in_training(cells, count):
    held = held_out_cells(cells, count)
    assert held <= set(cells) and held == held_out_cells(cells[::-1], count)
    assert max(Counter(cell.object for cell in held).values(), default=0) <= count
    for part in (0, 1):
        assert {cell[part] for cell in set(cells) - held} == {cell[part] for cell in cells}


def test_held_out_colours_are_spread():
    held = held_out_cells([Cell(*pair) for pair in product("abcdefg", map(str, range(19)))], 1)
    assert len({cell.object for cell in held}) == len(held) == 19
    assert sorted(Counter(cell.colour for cell in held).values()) == [2, 2, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("caption", "cell", "word", "expected"),
    [
        ("An armored Red car", ("red", "car"), "pale", "An armored pale blue car"),
        ("red panda in red", ("red", "red panda"), "pale", "red panda in pale blue"),
        ("red_car", ("red", "car"), "very pale", "very pale blue_car"),
        ("レッドのバス", ("レッド", "バス"), "薄い", "薄いblueのバス"),
        ("a scarlet car", ("red", "car"), "pale", None),
    ],
)
def test_recolouring(caption, cell, word, expected):
    assert recoloured(caption, Cell(*cell), qualified(word, "blue")) == expected


def test_control_reads_attributes_or_the_longest_names():
    notes, control = [], OneHot([Cell("blue", "car"), Cell("light blue", "minicar")])
    captions = ["whatever", "a Light Blue minicar", "a teal car"]
    cells = [Cell("blue", "minicar"), Cell("", ""), Cell("", "")]
    # The second number of RandomState(0) is 0.4002.
    assert control(["blue"], cells[1:2], print)[0, 1] == pytest.approx(0.4002, abs=1e-4)
    assert control.columns(captions, cells, notes.append).tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]]
    assert notes == ["1 captions have no colour of training's, so the control reads none there."]


def square(paint, left=0, ground=(0, 0, 0, 0)):
    picture = Image.new("RGBA", (128, 128), ground)
    picture.paste(paint, (left + 8, 8, left + 40, 40))
    return picture


@pytest.fixture
def gallery():
    cells = [("red", "a", 0), ("black", "a", 0), ("black", "b", 64), ("red", "b", 64)]
    examples = [
        Example(number, "", f"{colour} {name}", (), "", (colour, name, "", as_png(square(colour, left))))
        for number, (colour, name, left) in enumerate(cells)
    ]
    return Gallery(examples, ["train"] * 3 + ["held-out"])


def test_measures_equal_hand_calculations(gallery):
    white = np.full((128, 128, 3), 255, np.uint8)
    drawn = np.stack([gallery.pictures[3], gallery.pictures[2], white])
    same, black, blank = gallery.measure(drawn, [Cell("red", "b"), Cell("red", "b"), Cell("black", "")], [3, 3, 1])
    # sRGB's red is L* 53.24, a* 80.09, b* 67.20.
    assert same == pytest.approx((0, 1, 0, 53.24, 104.55, "red", "b", 1, 1), abs=0.01)
    assert black.mse == pytest.approx(1 / 16 / 3) and black[3:] == (0, 0, "black", "b", 0, 1)
    assert (blank.mse, blank.delta_e, blank.object_correct) == pytest.approx((1 / 16, 100, None), abs=0.01)


def test_baselines_use_only_training_pictures(gallery):
    found = gallery.baselines([3], torch.tensor([[9.0, 1], [-1, 1], [0.1, 1], [1, 0]]))
    assert (found["nearest_caption"][0] == gallery.pictures[0]).all()
    assert (found["same_object"][0] == gallery.pictures[2]).all()
    assert found["mean_picture"][0, 20, [20, 80, 127]].tolist() == [[170, 85, 85], [170] * 3, [255] * 3]


@pytest.mark.parametrize("ground", [(0, 0, 0, 0), "white", "navy"])
def test_the_object_is_found_with_or_without_transparency(ground):
    assert np.argwhere(object_mask(np.asarray(square("red", 0, ground)))).tolist() == [
        list(pair) for pair in product(range(8, 40), repeat=2)
    ]


def test_sheets_keep_pixels_and_have_japanese_letters():
    picture = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    tiles = {(row, 0): Tile(picture, "薄いレッドの軽自動車 $x_$", True) for row in (0, 20)}
    first, _ = pages("題", tiles)
    file = BytesIO()
    # matplotlib warns of each letter that no font has.
    with warnings.catch_warnings(action="error"):
        first.savefig(file, format="png")
    assert (np.asarray(Image.open(file))[52:176, 12:136, :3] == picture[2:-2, 2:-2]).all()
    assert lines_of("薄いレッドの軽自動車") == ["薄いレッドの軽自", "動車"]
    assert lines_of("a very pale blue sports car " * 3) == ["a very pale blue", "sports car a", "very pale blue …"]
