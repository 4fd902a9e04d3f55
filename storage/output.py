"""Where a result goes: standard output, or a file that appears only once it is whole."""

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn

from storage.errors import Failure, UsageError

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Nothing in it is a command to a terminal, turns the line around, or is barred from XML."""
    return CONTROLS.sub(" ", text)


def _interrupt(*_: object) -> NoReturn:
    print("Interrupted before the result was whole.", file=sys.stderr)
    sys.exit(0)


@contextlib.contextmanager
def result_file(path: Path | None, store: Path) -> Iterator[BinaryIO]:
    if path and path.resolve() in [file.resolve() for file in store.parent.glob("*.lmdb*")]:
        raise UsageError(f"{path} is part of the store. Name another file.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.is_symlink() or (path.exists() and not path.is_file()):  # a pipe, or /dev/stdout
            with path.open("wb") as out:
                yield out
        else:
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            try:
                with draft.open("wb") as out:
                    yield out
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {path or 'the output'}: {error.strerror}.") from None
