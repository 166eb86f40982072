"""Download a known data set into the user's cache."""

import sys
from pathlib import Path

import pooch

from detmpi.core.errors import InputError
from detmpi.core.paths import cache_folder
from detmpi.data import known
from detmpi.data.load import read

TIMEOUT_SECONDS = 20


def fetch(name: str, mirror: str | None) -> Path:
    """`mirror` is the URL of a folder that holds the same files."""
    entry = known.KNOWN[name]
    url = f"{mirror.rstrip('/')}/{entry.file}" if mirror else entry.url
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    pooch.get_logger().setLevel("WARNING")
    target = cache_folder() / entry.file
    cached = target.exists()
    try:
        pooch.retrieve(url, entry.sha256, entry.file, target.parent, downloader=download)
    except (OSError, ValueError) as error:  # the second is a wrong checksum
        raise InputError(
            f"could not fetch {url}: {error}\nDownload it elsewhere, and put it in "
            f"{target.parent} or in $DETMPI_DATA"
        ) from None
    if not cached and entry.sha256 is None:
        try:
            read(str(target))  # a proxy's login page also arrives with status 200
        except InputError as error:
            target.unlink()
            raise InputError(f"{url} did not hold the data set: {error}") from None
    return target
