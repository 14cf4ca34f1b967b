"""Getting text from files and into them, within the limit on size."""

import gzip
import io
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cfbounds import limits
from cfbounds.errors import LimitError, ModelError, QueryError


def as_path(path: object) -> Path:
    """Check that a user's argument is a path."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ModelError(f"Expected the path of a file, not {path!r:.60}.")
    return Path(path)


def suffix(path: Path) -> str:
    """Return the suffix that tells a file's format, looking past a last `.gz`."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file's name, or a place in the file, before each error raised inside."""
    try:
        yield
    except (ModelError, QueryError, LimitError) as error:
        kind = LimitError if isinstance(error, LimitError) else ModelError
        raise kind(f"{place}: {error}") from None


def read_bytes(path: Path) -> bytes:
    """Read a file, unpacking it if its name ends in `.gz`."""
    try:
        limits.check(path.stat().st_size, limits.FILE_BYTES, "bytes in one file")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            pieces, size = [], 0
            while piece := file.read(2**20):
                size += len(piece)
                limits.check(size, limits.FILE_BYTES, "bytes in one unpacked file")
                pieces.append(piece)
    except (OSError, EOFError, zlib.error) as error:
        raise ModelError(f"Cannot read it: {getattr(error, 'strerror', '') or error}.") from None
    return b"".join(pieces)


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"Line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    """Write a file whole or not at all, packing it if its name ends in `.gz`."""
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        raise ModelError(f"{text[error.start]!a} in a name or state is not valid text.") from None
    limits.check(len(content), limits.FILE_BYTES, "bytes in one file")
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content, mtime=0)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".cfbounds-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise ModelError(f"Cannot write it: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
