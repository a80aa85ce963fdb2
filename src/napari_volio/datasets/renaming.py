"""The file system calls that make a replacement all or nothing."""

import ctypes
import os
import sys
from pathlib import Path

_CURRENT_FOLDER, _EXCHANGE = -100, 2


def exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step. False where the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    system, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(system, "renamex_np"):
        return not system.renamex_np(first, second, _EXCHANGE)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_CURRENT_FOLDER, first, _CURRENT_FOLDER, second, _EXCHANGE)
    return False


def flush(path: Path) -> None:
    """Get a file, or all files in a folder, onto the disk before an older copy is let go."""
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in files if path.is_dir() else [path]:
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
