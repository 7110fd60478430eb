"""How large a source may be. One that states its size is refused before the work.

| What | At most |
|---|---|
| Columns | 2²⁰ |
| Categories in a column | 4,096 |
| Entries | 2³⁵ |
| Characters in a line | 2²⁶ |
| Size once decompressed | 64 GiB; and beyond 256 MiB, 300 times the file's size |
"""

from boltz.core.errors import InputError

MAX_COLUMNS = 2**20
MAX_CATEGORIES = 4096  # in one column
MAX_CODES = 32  # whole numbers that reach further are guessed to be measurements
MAX_ENTRIES = 2**35
MAX_LINE = 2**26  # characters
MAX_UNPACKED = 2**36  # bytes
# Beyond `FREELY_UNPACKED` bytes, an archive may grow at most `MAX_GROWTH` times. Sparse tables of
# bits grow by up to 200 times, and a file made to exhaust the memory by 1,000.
FREELY_UNPACKED = 2**28
MAX_GROWTH = 300


def check_shape(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source}: found {columns:,} columns, but the limit is {MAX_COLUMNS:,}. Check that "
            "each case is a row, or use fewer columns."
        )
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"{source}: found {rows:,} rows of {columns:,} columns, but the limit is "
            f"{MAX_ENTRIES:,} entries. Use fewer rows."
        )


def check_growth(source: str, packed: int, unpacked: int) -> None:
    """Both sizes are in bytes."""
    if unpacked > MAX_UNPACKED:
        limit = f"the limit is {MAX_UNPACKED // 2**30} GiB"
    elif unpacked > max(FREELY_UNPACKED, MAX_GROWTH * packed):
        limit = f"beyond {FREELY_UNPACKED // 2**20} MiB the limit is {MAX_GROWTH} times its size"
    else:
        return
    raise InputError(
        f"{source}: {packed:,} bytes would decompress to {unpacked:,} or more, but {limit}. If "
        "the file is sound, decompress it yourself, or save it without compression."
    )
