"""Tables of pictures, the pictures themselves, prompts, and the sample."""

import json
import unicodedata
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support.imaging import write_shapes
from tests.support.reading import saved
from tracker.datasets import registry
from tracker.datasets.formats import captions
from tracker.datasets.formats.prompts import read_prompts
from tracker.datasets.formats.reading import ReadOptions
from tracker.datasets.pictures import read_picture
from tracker.datasets.records import SPLITS
from tracker.datasets.samples.vehicles import write_sample
from tracker.errors import UserError
from tracker.settings import Settings
from tracker.storage.store import open_database

ORANGE, CLEAR = (240, 130, 20, 255), (0, 0, 0, 0)


@pytest.fixture
def add(tmp_path):
    write_shapes(tmp_path)
    db = open_database(Settings(tmp_path))

    def add(source, split="train", **options):
        path = saved(tmp_path, source, "table.txt") if isinstance(source, str) else source
        ((add.dataset, _),) = registry.add_datasets(db, "own", ["captions"], {split: [path]}, ReadOptions(**options))
        found = ((split, each) for split in SPLITS for each in registry.load_examples(db, add.dataset, split))
        return [(split, each.text, *each.parts[:2]) for split, each in found]

    add.db = db
    yield add
    db.close()


def stored(tmp_path, picture, name="picture.png", **options):
    picture.save(tmp_path / name, **options)
    return np.asarray(Image.open(BytesIO(read_picture(tmp_path / name)[1]))).astype(int)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        *((f"a.{ending}", "RGB", ORANGE[:3], ORANGE) for ending in ("png", "JPG", "webp")),
        ("a.webp", "RGBA", (240, 130, 20, 128), (240, 130, 20, 128)),
        ("a.png", "1", 1, (255, 255, 255, 255)),
        ("a.jpg", "L", 90, (90, 90, 90, 255)),
        ("a.png", "LA", (90, 128), (90, 90, 90, 128)),
        ("a.png", "I;16", 90 * 257, (90, 90, 90, 255)),
        ("a.png", "P", ORANGE[:3], ORANGE),
        ("a.jpg", "CMYK", (15, 125, 235, 0), ORANGE),
    ],
)
def test_every_mode_keeps_its_colour(tmp_path, name, mode, colour, expected):
    assert abs(stored(tmp_path, Image.new(mode, (40, 40), colour), name) - expected).max() <= 3


@pytest.mark.parametrize(("mode", "value"), [("P", 0), ("L", 7), ("I;16", 700), ("RGB", (1, 2, 3))])
def test_a_colour_can_stand_for_transparency(tmp_path, mode, value):
    assert not stored(tmp_path, Image.new(mode, (9, 9), value), transparency=value)[..., 3].any()


@pytest.mark.parametrize(("size", "kept"), [((1, 1), (128, 128)), ((3000, 1500), (128, 64)), ((1, 900), (1, 128))])
def test_any_size_keeps_its_shape(tmp_path, size, kept):
    opaque = stored(tmp_path, Image.new("RGB", size), "a.jpg")[..., 3] == 255
    assert (opaque.any(0).sum(), opaque.any(1).sum()) == kept


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, name):
    picture, exif = Image.new("RGB", (64, 32), "white"), Image.Exif()
    picture.paste("black", (0, 0, 32, 32))
    # 6: the stored left edge is the top.
    exif[0x0112] = 6
    found = stored(tmp_path, picture, name, exif=exif)
    assert found[20, 64, 0] < 9 and found[108, 64, 0] > 246 and tuple(found[64, 5]) == CLEAR


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    found = stored(tmp_path, Image.new("RGBA", (9, 9), (200, 90, 10, 255)), icc_profile=swapped)
    assert abs(found - (10, 90, 200, 255)).max() <= 2


def test_forms_of_one_table_make_one_version(add):
    expected = [("train", "a red cat", "red", "cat"), ("train", "a red dog", "red", "dog")]
    rows = [
        {"file_name": f"red {name}.png", "text": f"a red {name}", "color": "red", "object": name}
        for name in ("cat", "dog")
    ]
    for table, options in [
        ("file,caption,colour,object\nred cat.png,a red cat,red,cat\nred dog.png,a  red dog,red,dog", {}),
        (
            "\ufeffMine\r\n\r\nFile;Color;Object\r\nred cat.png;red;cat\r\n;;\r\nred dog.png;RED;dog",
            {"caption": "a {Colour} {object}"},
        ),
        ("".join(json.dumps(row) + "\n" for row in rows), {}),
        (
            "file\tpaint\tkind\tok\nred cat.png\tred\tcat\tYes\nlost.png\tx\ty\tno\nred dog.png\tred\tdog\tyes",
            {"caption": "a {paint} {object}", "colour_column": "Paint", "object_column": "kind", "where": ["OK=yes"]},
        ),
    ]:
        assert add(table, **options) == expected
        assert add.dataset.version == 1


def test_a_changed_picture_makes_a_version_and_the_old_one_stays(add, tmp_path):
    add(tmp_path / "shapes.csv")
    first = add.dataset
    before = next(registry.load_examples(add.db, first, "train"))
    assert first.details["notes"] == ["8 captions are made as '{colour} {object}', which --caption can change."]
    Image.new("RGB", (5, 5)).save(tmp_path / "red cat.png")
    add(tmp_path / "shapes.csv")
    assert add.dataset.version == 2 and next(registry.load_examples(add.db, first, "train")) == before


def test_an_image_folder_keeps_its_splits(add, tmp_path):
    for split, name, metadata in [
        ("train", "metadata.csv", "file_name,text\nsub\\é.png,{}"),
        ("validation", "metadata.jsonl", '{{"file_name": "sub/é.png", "caption": "{}", "boxes": [1.5]}}'),
        ("test", "metadata.csv", "file_name,prompt\nsub/é.png,{}"),
    ]:
        saved(tmp_path, metadata.format(split), f"hub/{split}/{name}")
        saved(tmp_path, (tmp_path / "red cat.png").read_bytes(), unicodedata.normalize("NFD", f"hub/{split}/sub/é.png"))
    assert [row[:2] for row in add(tmp_path / "hub")] == [("train", "train"), ("dev", "validation"), ("test", "test")]
    assert [row[:2] for row in add(tmp_path / "hub", "test")] == [("test", "test")]
    with pytest.raises(UserError, match=r"has no metadata\.csv"):
        add(tmp_path / "hub/test/sub")


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("lost.png,x", {}, r"line 3: the file 'lost\.png' is not in"),
        (",x", {}, "line 3: the file '' is not in"),
        ("shapes.csv,x", {}, "line 3: .* is not a PNG, JPEG or WebP"),
        ("cut.png,x", {}, "line 3: .* cannot be read"),
        ("huge.png,x", {}, "line 3: .* more than 150,000,000 pixels"),
        ("red dog.png,", {}, "line 3: a caption must have 1 to 2,000"),
        ("red dog.png,", {"caption": "a {caption}"}, "line 3: the caption is empty"),
        ("", {"caption": "{size}"}, "no header with the columns file, size"),
        ("", {"caption": "{caption.__class__}"}, "no header with the columns"),
        ("", {"caption": "plain"}, "must name a column"),
        ("", {"where": ["caption=none"]}, "no row meets --where"),
        ("", {"where": ["caption"]}, "COLUMN=VALUE"),
        ("", {"colour_column": "paint"}, "no header with the columns file, paint"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_imported(add, tmp_path, row, options, message):
    saved(tmp_path, (tmp_path / "red cat.png").read_bytes()[:70], "cut.png")
    if "huge" in row:
        Image.new("1", (15_000, 10_001)).save(tmp_path / "huge.png")
    with pytest.raises(UserError, match=message):
        add(f"file,caption\nred cat.png,fine\n{row}", **options)
    assert not registry.all_versions(add.db)


def test_too_many_rows_are_refused_before_any_picture_is_read(add):
    with pytest.raises(UserError, match="at most 20,000 pictures"):
        add("file,caption\n" + "lost.png,x\n" * (captions.MAX_PICTURES + 1))


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffa red, small cat \r\n\r\n# a remark\r\n赤い\u3000猫\r\n"a red, small cat"',
        "My prompts\nid;Prompt\n1;a red, small cat\n;\n2;赤い 猫\n",
        'caption\n"a red, small cat"\n赤い 猫',
    ],
)
def test_prompts_as_people_save_them(tmp_path, content):
    assert read_prompts(saved(tmp_path, content)) == ["a red, small cat", "赤い 猫"]


def test_the_sample_follows_its_seed(add, tmp_path):
    tables = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        (tmp_path / name).mkdir()
        tables.append(write_sample(tmp_path / name, seed))
    assert add(tables[0]["en"]) == add(tables[1]["en"]) and add.dataset.version == 1
    assert add(tables[2]["en"]) != add(tables[0]["en"])
    assert all(caption == f"{colour}の{name}" for _, caption, colour, name in add(tables[0]["ja"]))
