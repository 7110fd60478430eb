"""The C++ files. setup.py runs this file alone, so it imports nothing of boltz's."""

import zlib
from pathlib import Path

FOLDER = Path(__file__).parent


def files(suffix: str) -> list[Path]:
    return sorted(FOLDER.glob(f"[!.]*{suffix}"))


def checksum() -> int:
    """The library holds this too, so one that was built from other sources is never called."""
    return zlib.crc32(b"".join(path.read_bytes() for path in files(".cc") + files(".h")))
