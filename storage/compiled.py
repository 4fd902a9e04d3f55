"""Compiles hot loops with numba and keeps the machine code on disk.

A kernel takes its signature from its annotations and is compiled when its module is imported, so
nothing compiles once a crawl runs. Kernels allocate nothing: the caller owns every array.
numba cannot type `:=` in a condition.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
import platformdirs
from numba import types
from numba.core import event
from numpy.typing import NDArray

from storage.errors import Failure

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]
READ_ONLY = "read only"
Bytes = Annotated[Array, np.uint8]
FrozenBytes = Annotated[Array, np.uint8, READ_ONLY]
Words = Annotated[Array, np.uint32]
Longs = Annotated[Array, np.int64]
wide = cast(Callable[[Any], int], np.int64)  # widens a field or an array item inside a kernel

ROOT = Path(__file__).parent.parent
PROJECT_IMPORT = re.compile(r"^from ((?:engine|storage)[\w.]*) import (.+)", re.MULTILINE)
UNUSED_CACHE_SECONDS = 30 * 86400
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Without numba's reference counts, handing arrays to a helper costs nothing.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: F) -> F:
    """A helper that only kernels call."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function))


def kernel(function: F) -> F:
    """A compiled entry point. Arrays annotated with several dtypes give one version for each."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    versions = dict.fromkeys(tuple(_numba_type(hint, choice) for hint in hints.values()) for choice in (0, -1))
    numba.config.CACHE_DIR = str(_cache_folder(function.__module__))
    with event.install_listener("numba:compile", _NOTICE):
        return cast(F, numba.njit(list(versions), cache=True, nogil=True, **OPTIONS)(function))


def _numba_type(hint: Any, choice: int) -> Any:
    if hint in SCALARS:
        return SCALARS[hint]
    if get_origin(hint) is Annotated:
        notes = get_args(hint)[1:]
        dtypes = [note for note in notes if note is not READ_ONLY]
        return types.Array(numba.from_dtype(np.dtype(dtypes[choice])), 1, "C", readonly=len(dtypes) < len(notes))
    fields = [_numba_type(field, choice) for field in get_type_hints(hint, include_extras=True).values()]
    return types.BaseTuple.from_types(fields, hint)


@functools.cache
def _source(module: str) -> str:
    path = ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def fingerprint(module: str) -> str:
    """Covers every project file that a module imports: numba alone misses edits to a callee's file."""
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for parent, members in PROJECT_IMPORT.findall(_source(name)):
                waiting += [parent, *(f"{parent}.{member}" for member in members.split(", "))]
    parts = [sys.version, numba.__version__, np.__version__, os.environ.get("NUMBA_BOUNDSCHECK", "")]
    return hashlib.sha256("\0".join(parts + [_source(name) for name in sorted(seen)]).encode()).hexdigest()[:20]


@functools.cache
def _cache_folder(module: str) -> Path:
    root = Path(os.environ.get("DHTSWEEP_CACHE") or platformdirs.user_cache_dir("dhtsweep"))
    folder = root / f"kernels-{fingerprint(module)}"
    if not folder.exists():
        for old in root.glob("kernels-*"):
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > UNUSED_CACHE_SECONDS:
                    shutil.rmtree(old)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
    except OSError as error:
        raise Failure(
            f"cannot keep compiled code in {root}: {error.strerror}. Set DHTSWEEP_CACHE to a folder that you can write."
        ) from None
    return folder


class _CompileNotice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, event: object) -> None:
        if not self.shown:
            print("Compiling the hot loops. This takes up to a minute, once.", file=sys.stderr, flush=True)
            self.shown = True

    def on_end(self, event: object) -> None:
        pass


_NOTICE = _CompileNotice()
