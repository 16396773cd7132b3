"""Replace a file all at once, so that a kill or a full disk leaves the old one whole."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".*.partial"
"""The pattern of the temporary files, which only a kill leaves behind."""

_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)
"""Seconds. Windows replaces no file that is open, and a reader or a virus scanner soon lets go."""


class FileInUse(PermissionError):
    """The new file was written, but could not take the place of the old one."""


@contextmanager
def replacing(path: Path, patient: bool = True) -> Iterator[BinaryIO]:
    """A file to write to, which becomes `path` if the block ends without an error.

    If `patient`, it waits a second for another program to close `path`.
    """
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}.{os.getpid()}"))
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            # Otherwise a power cut can commit the new name before the data.
            os.fsync(file.fileno())
        _rename(partial, path, _PAUSES if patient else ())
    except FileInUse:
        raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(PermissionError):  # a scanner has it; the next run in the folder removes it
            partial.unlink(missing_ok=True)


def write_file(path: Path, data: bytes, patient: bool = True) -> None:
    with replacing(path, patient) as file:
        file.write(data)


def _rename(partial: Path, path: Path, pauses: tuple[float, ...]) -> None:
    try:
        partial.replace(path)
    except PermissionError as error:
        if not pauses:
            cause = "it is open in another program, or read-only"
            raise FileInUse(error.errno, cause, str(path)) from error
        time.sleep(pauses[0])
        _rename(partial, path, pauses[1:])
