"""Input beyond each stated limit is refused within a few seconds of processor time, and a gigabyte of memory."""

import gzip
import struct
import subprocess
import zlib

from tests.support.homes import TRACKER

CAPPED = 'ulimit -v 1000000 -t 20; exec "$0" "$@"'
ADD = "data add big --test big --task"


def huge_picture():
    """Only its header says so, as in a file made to exhaust memory."""
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(999))
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def laughs():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    return f'<!DOCTYPE collection [<!ENTITY e0 "ha">{entities}]>\n<collection><schema>&e10;</schema></collection>'


CASES = {
    "line": ("import big.gz", lambda: gzip.compress(b"a" * 10**7) * 300, "longer than 4,000,000 characters"),
    "json": (f"{ADD} spans", lambda: '{"text": "a", "targets": ' + "[" * 10**6, "nested too deeply"),
    "tree": (f"{ADD} constituents", lambda: "(S " * 10**6, "1,000"),
    "sentence": (f"{ADD} entities", lambda: "a\tB-X\n" * 10**6, "100,000 rows"),
    "xml": (f"{ADD} winograd --reader wsc", laughs, "big"),
    "toml": ("submit --file big", lambda: "a = " + "[" * 10**5, "nested too deeply"),
    "picture": (f"{ADD} captions", lambda: "file,caption\nhuge.png,a cat\n", "150,000,000 pixels"),
    "pool": (
        "submit perturb --model tiny --dataset sample-schemas --problem dev1x1-1 --names big",
        lambda: "\n".join(f"N{number}" for number in range(10**6)),
        "at most 1,000 names",
    ),
    "sweep": (
        "submit --file big",
        lambda: (
            "[[job]]\nkind = 'count'\n"
            + "".join(f"{name} = {list(range(999))}\n" for name in ("seed", "steps", "pause"))
        ),
        "at most 10,000",
    ),
}


def test_input_beyond_each_limit_is_refused(home, tiny_bert):
    (home.cwd / "tiny").symlink_to(tiny_bert)
    (home.cwd / "huge.png").write_bytes(huge_picture())
    for name, (command, make, cause) in CASES.items():
        content = make()
        (home.cwd / ("big.gz" if name == "line" else "big")).write_bytes(
            content if name == "line" else content.encode()
        )
        capped = ["bash", "-c", CAPPED, TRACKER, *command.split()]
        done = subprocess.run(capped, cwd=home.cwd, env=home.environment, capture_output=True, text=True)
        assert (done.returncode, cause in done.stderr, len(done.stderr) < 1000) == (2, True, True), (name, done.stderr)
    assert home.sql("select * from runs") == home.sql("select * from datasets where name = 'big'") == []
