"""What a column of labels means: sets of classes, multi-hot vectors, or marks for an answer that is not known.

No one cell shows that, so these functions take all the different cells of a column.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from tracker.datasets.records import LABEL_SEPARATOR, checked_label, join_labels
from tracker.errors import excerpt

# As many as a scale from 0 to 5 in half steps has.
MOST_FRACTIONAL_CLASSES = 11
# What torch's losses ignore, and what Hugging Face's data sets give a hidden answer.
IGNORE_INDEX, HIDDEN = "-100", "-1"
OF_VECTORS = "labels are vectors of 0s and 1s, whose classes are the places of the 1s, counted from 0"
_MISSING = {"na", "n/a", "nan", "null", "none", "?"}
_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*+|\.\d++)([eE][-+]?\d{1,3})?")
_WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+\d\d")
_LISTED = re.compile(r"""'[^']*'|"[^"]*"|-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?|True|False|true|false""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_TAG = re.compile(r"O|[BIESLU]-\S+")
_BITS = {"0": False, "1": True, "false": False, "true": True}


class NotClasses(ValueError):
    """A column cannot be read as classes. `cell` is one that shows it."""

    def __init__(self, cell: str, cause: str) -> None:
        super().__init__(cause)
        self.cell = cell


def is_plain(cell: str) -> bool:
    """Whether the cell is one label or none, whatever the rest of its column holds."""
    if _NUMBER.fullmatch(cell):
        return cell.isdecimal()
    return not (LABEL_SEPARATOR in cell or cell.startswith(("[", "−")) or cell.lower() in _MISSING)


def items(cell: str) -> list[str]:
    """The labels in a cell, in order and with repeats. They are joined by |, or listed as Python prints them."""
    parts = cell.split(LABEL_SEPARATOR)
    if cell.startswith("[") and cell.endswith("]"):
        inside = _NUMPY_SCALAR.sub(r"\1", cell[1:-1])
        if not _LISTED.sub("", inside).strip(", \n"):
            parts = [part[1:-1] if part[0] in "'\"" else part.removesuffix(".") for part in _LISTED.findall(inside)]
    return [label for label in map(_spelt_plainly, parts) if label]


def are_vectors(cells: Iterable[str]) -> bool:
    """Whether all the cells that are not empty are rows of 0s and 1s, of one length."""
    width, is_more_than_a_set = None, False
    for bits in filter(None, map(items, cells)):
        width = width or len(bits)
        if width < 2 or len(bits) != width or not all(bit.lower() in _BITS for bit in bits):
            return False
        # 0|1 is also how the classes 0 and 1 are written together.
        is_more_than_a_set |= bits != ["0", "1"]
    return is_more_than_a_set


def marked_places(cell: str) -> str:
    """The classes of a multi-hot vector: the places of its 1s, from 0."""
    return join_labels(str(place) for place, bit in enumerate(items(cell)) if _BITS[bit.lower()])


def as_set(cell: str) -> str:
    return join_labels(set(items(cell)))


def refuse_sequences(cells: Iterable[str], advice: str) -> None:
    """As a set, a sequence of tags would equal any other with the same tags."""
    for cell in cells:
        tags = items(cell)
        if len(tags) > len(set(tags)) or (len(tags) > 1 and all(map(_TAG.fullmatch, tags))):
            raise NotClasses(cell, f"the label {excerpt(tags)} is a sequence of tags, not a set of classes. {advice}")


def refuse_real_values(labels: Mapping[str, int], predictions: Collection[str] = ()) -> None:
    """`labels` has the number of rows of each cell. Fractions pass for classes only if they are few, and recur."""
    known = {label for cell in labels for label in items(cell) if label.lower() not in _MISSING}
    if not all(map(_NUMBER.fullmatch, known)):
        return
    values = known.union(*map(items, predictions))
    rows = sum(count * len(items(cell)) for cell, count in labels.items())
    if any(map(_is_fraction, known)) and len(values) <= MOST_FRACTIONAL_CLASSES and 2 * len(values) <= rows:
        return
    for cell in (*labels, *predictions):
        for value in filter(_is_fraction, items(cell)):
            cause = f"{excerpt(value)} is a real value, and each such value would count as a class of its own."
            raise NotClasses(cell, f"{cause} Round or bin them. If they do name classes, put a letter before each.")


def placeholders(labels: Mapping[str, Collection[str]], classes: Collection[str] = ()) -> set[str]:
    """The labels, given by split, that stand for an unknown answer. `classes` are known to be real, as predicted ones.

    -1 is a class beside others on a scale around zero: one that ends at 1, or that has -2 as well.
    """
    present = {label for some in labels.values() for label in some} - {""}
    missing = {label for label in present if label.lower() in _MISSING and label not in classes}
    others = present - missing - {IGNORE_INDEX, HIDDEN}
    numbers = [float(label.replace(",", ".")) for label in others if _NUMBER.fullmatch(label)]
    are_numbers = bool(others) and len(numbers) == len(others)
    stands_beside_others = any(HIDDEN in some and not others.isdisjoint(some) for some in labels.values())
    is_on_scale = stands_beside_others and are_numbers and (max(numbers) <= 1 or -2 in numbers)
    unknown = {IGNORE_INDEX} if is_on_scale or HIDDEN in classes else {IGNORE_INDEX, HIDDEN}
    return present & (unknown | missing if are_numbers else unknown)


def _spelt_plainly(label: str) -> str:
    """A whole number is one label, also with a typeset minus or as numpy.savetxt writes it."""
    number = label.strip().replace("−", "-")
    if _WITH_EXPONENT.fullmatch(number) and float(number).is_integer():
        return str(int(float(number)))
    return checked_label(number if _NUMBER.fullmatch(number) else label)


def _is_fraction(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label)) and float(label.replace(",", ".")) % 1 > 0
