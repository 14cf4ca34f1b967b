"""Input past a limit is refused before the memory or the time for it is taken."""

import gzip
import os
import subprocess
import sys

import pytest

from cfbounds import limits

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from cfbounds import Error, formats
for path in sys.argv[1:]:
    try:
        formats.read(path)
    except Error as error:
        print(type(error).__name__, path)
"""


def names(count, prefix="V"):
    return " ".join(f"{prefix}{index}" for index in range(count))


def wide_bif(parents, states):
    listed = f"type discrete [{states}] {{ {names(states)} }};"
    variables = "".join(f"variable V{index} {{ {listed} }}" for index in range(parents + 1))
    return variables + f"probability ( {names(parents + 1)} ) {{ default 1; }}"


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")
def test_oversized_input_is_refused_under_caps(tmp_path):
    deep = 100_000
    inputs = names(28).split()
    texts = {
        "table.bif": wide_bif(8, 30),
        "parents.bif": wide_bif(limits.PARENTS + 1, 1),
        "states.bif": wide_bif(0, limits.STATES + 1),
        "deep.bifxml": "<a>" * deep,
        "deep.net": "node A { states = " + "(" * deep,
        "deep.dagitty": "{" * deep,
        "edges.dagitty": f"{{{names(20_000)}}} -> {{{names(20_000, 'W')}}}",
        "deep.toml": "graph = " + "[" * deep,
        "key.toml": "a." * deep + "a = 1",
        "brackets.toml": f'[mechanisms]\nA = "{"(" * deep}"',
        "long.toml": f'[mechanisms]\nA = "{"1+" * limits.TEXT_LENGTH}1"',
        "mechanism.toml": f'graph = "{";".join(inputs)}"\n[mechanisms]\nY = "{"+".join(inputs)}"',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "large.bif").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    (tmp_path / "packed.bif.gz").write_bytes(gzip.compress(b" " * 2**20) * 4096)
    paths = sorted(tmp_path.iterdir())
    printed = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *paths],
        text=True,
        timeout=120,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert printed.splitlines() == [f"LimitError {path}" for path in paths]
