"""A checksum of a whole HDF5 file, in bytes after its end, where HDF5 does not look.

It is checked before HDF5 parses anything, since some damage makes that library loop or crash.
A program that edits the file through HDF5 cuts those bytes off, so an edit is not taken for damage.
"""

import os
import zlib
from typing import BinaryIO

_MARK = b"detmpi crc32 "
_LENGTH = len(_MARK) + 8
_PIECE = 2**22


def add(file: BinaryIO) -> None:
    file.write(_trailer(file, file.seek(0, os.SEEK_END)))


def is_broken(file: BinaryIO) -> bool:
    """False also for a file that has no checksum, or that a program has open for editing."""
    if _is_being_edited(file):
        return False
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _LENGTH))
    found = file.read()
    # The mark itself may be what is damaged, so the file's length counts too.
    has_checksum = found.startswith(_MARK) or size == _end_of_hdf5(file) + _LENGTH
    return has_checksum and found != _trailer(file, size - _LENGTH)


def _trailer(file: BinaryIO, size: int) -> bytes:
    """What follows the first `size` bytes of a sound file."""
    file.seek(0)
    checksum = 0
    for start in range(0, size, _PIECE):
        checksum = zlib.crc32(file.read(min(_PIECE, size - start)), checksum)
    return _MARK + b"%08x" % checksum


def _is_being_edited(file: BinaryIO) -> bool:
    """The superblock has a flag for that, under a checksum of HDF5's own."""
    file.seek(8)
    return file.read(4) == b"\x02\x08\x08\x01"  # the version, two widths, and the flag


def _end_of_hdf5(file: BinaryIO) -> int:
    """The end-of-file address in the superblock that we write, which is of version 2."""
    file.seek(28)
    return int.from_bytes(file.read(8), "little")
