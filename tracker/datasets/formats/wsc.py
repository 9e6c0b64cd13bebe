"""The Winograd Schema Challenge's XML. Its pronoun becomes the blank, and its answers are fitted to that place."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from tracker.datasets.formats.lines import MAX_LINE_CHARACTERS
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.winogrande import Row, problems
from tracker.datasets.records import BLANK, Record
from tracker.errors import FileError

MAX_BYTES = 50_000_000
_POSSESSIVES = {"my", "your", "his", "her", "its", "our", "their"}
_DETERMINERS = {"a", "an", "the", "this", "that", *_POSSESSIVES}
_POSSESSIVE_ENDING = re.compile(r"['’]s$")


def recognises(line: str) -> bool:
    return line.lstrip().startswith(("<?xml", "<collection"))


def read(path: Path, reading: Reading) -> Iterator[Record]:
    rows = (_row(path, line, key, schema) for key, (line, schema) in enumerate(_schemas(path), 1))
    return problems(path, rows)


def read_first_273(path: Path, reading: Reading) -> Iterator[Record]:
    records = read(path, reading)
    yield from islice(records, 273)
    reading.remarks["schemas were added to the collection after WSC273, and are left out"] += sum(1 for _ in records)


def _schemas(path: Path) -> Iterator[tuple[int, Element]]:
    """Each with the line that it starts on. The parser is given bytes, since the file names its own encoding."""
    parser: XMLPullParser[Element] = XMLPullParser(["start", "end"])
    began = 1
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), b""), 1):
                if file.tell() > MAX_BYTES:
                    raise FileError(path, number, f"a collection of schemas holds at most {MAX_BYTES:,} bytes.")
                parser.feed(line)
                for event, element in parser.read_events():  # type: ignore[misc]
                    if isinstance(element, Element) and element.tag == "schema":
                        began = number if event == "start" else began
                        if event == "end":
                            yield began, element
        parser.close()
    except ParseError as error:
        raise FileError(path, error.position[0], f"not valid XML ({error.msg.partition(':')[0]}).") from None
    except (OSError, EOFError, zlib.error, LookupError, ValueError) as error:
        raise FileError(path, None, f"cannot be read ({getattr(error, 'strerror', None) or error}).") from error


def _row(path: Path, line: int, key: int, schema: Element) -> Row:
    before, pronoun, after = (_text(schema.find(f"text/{part}")) for part in ("txt1", "pron", "txt2"))
    options = [_text(answer) for answer in schema.findall("answers/answer")]
    if not pronoun or len(options) != 2:
        cause = f"this one has {'a' if pronoun else 'no'} <pron> and {len(options)}."
        raise FileError(path, line, f"a schema needs a <pron> in its <text> and two <answer>s, but {cause}")
    # "her" is also an object, and then ends its clause or comes before a word such as "to".
    is_object = pronoun.lower() == "her" and re.match(r"\W|$|(an?|the|to|for|in|on|at|up|out|and)\b", after)
    blank = BLANK
    if pronoun.lower() in _POSSESSIVES and not is_object:
        blank, options = f"{BLANK}'s", [_POSSESSIVE_ENDING.sub("", option) for option in options]
    starts_sentence = not before or before.rstrip("\"'”’").endswith((".", "!", "?"))
    first, second = (_cased(option, starts_sentence) for option in options)
    sentence = f"{before} {blank}{'' if after.startswith(tuple('.,;:!?')) else ' '}{after}"
    answer = _text(schema.find("correctAnswer"))
    return line, {"id": str(key), "sentence": sentence, "option1": first, "option2": second, "answer": answer}


def _cased(option: str, starts_sentence: bool) -> str:
    if starts_sentence:
        return option[:1].upper() + option[1:]
    return option[0].lower() + option[1:] if option.partition(" ")[0].lower() in _DETERMINERS else option


def _text(element: Element | None) -> str:
    return "" if element is None else unicodedata.normalize("NFC", " ".join("".join(element.itertext()).split()))
