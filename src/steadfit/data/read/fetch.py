"""Fetches a public set's files into this machine's cache, and verifies them."""

import gzip
import os
import shutil
import zlib
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pooch

from steadfit import paths
from steadfit.errors import UserError, without_password
from steadfit.schema.dataset import PublicSet

TIMEOUT_SECONDS = 20  # of silence from a server
CAUSES = {  # by the name of the error that requests raises
    "ChunkedEncodingError": "the connection broke before the file's end",
    "ConnectionError": "no connection",
    "ConnectTimeout": "no answer",
    "ReadTimeout": "no answer",
}


def torchvision_class(public: PublicSet) -> Any:
    module, _, name = str(public.torchvision).rpartition(".")
    return getattr(import_module(module), name)


def cached_archives(public: PublicSet) -> dict[Path, str]:
    """A public set's files, fetched where the cache lacks them, and their MD5 sums. A bundled set has none."""
    if public.torchvision is None:
        return {}
    published = torchvision_class(public)
    if public.reader == "cifar":
        files = [(published.filename, published.tgz_md5, [published.url])]
    else:
        files = [(name, md5, [host + name for host in published.mirrors]) for name, md5 in published.resources]
    return {fetch(public.name, name, md5, urls): md5 for name, md5, urls in files}


def fetch(public_set: str, name: str, md5: str, urls: list[str]) -> Path:
    """The file in this machine's cache, from the first address that gives the right checksum."""
    folder = paths.cache_folder() / public_set
    if mirror := os.environ.get("STEADFIT_MIRROR"):
        urls = [f"{mirror.rstrip('/')}/{public_set}/{name}"]
    pooch.get_logger().disabled = True  # it would print the address with its password
    http = partial(_download, md5=md5)
    failures = []
    for url in urls:
        downloader = http if url.startswith(("http://", "https://")) else _copy
        try:
            return Path(pooch.retrieve(url, f"md5:{md5}", name, folder, downloader=downloader))
        except OSError as error:  # requests' errors are of this kind too
            cause = CAUSES.get(type(error).__name__) or str(error)
        except ValueError:
            cause = "the checksum is wrong, so the file is incomplete or corrupt"
        failures.append(f"  {without_password(url)}: {without_password(cause)}\n")
    raise UserError(
        f"{name} could not be downloaded.\n{''.join(failures)}Check the connection and run again, "
        f"or set STEADFIT_MIRROR to a URL or a folder that holds {public_set}/{name}."
    )


def _download(url: str, target: str, _: object, md5: str) -> None:
    """`Content-Encoding: gzip` may describe a .gz file itself, or a second layer on it. The checksum tells which."""

    def keep_packed(response: Any, **_: Any) -> None:
        if "gzip" in response.headers.get("Content-Encoding", "").lower():
            del response.raw.headers["Content-Encoding"]

    options = {"headers": {"Accept-Encoding": "identity"}, "hooks": {"response": keep_packed}}
    pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUT_SECONDS, **options)(url, target, None)
    if pooch.file_hash(target, "md5") != md5:
        with suppress(gzip.BadGzipFile, EOFError, zlib.error):  # pooch then reports the wrong checksum
            Path(target).write_bytes(gzip.decompress(Path(target).read_bytes()))


def _copy(url: str, target: str, _: object) -> None:
    """A pooch downloader for a mirror that is a folder."""
    shutil.copyfile(url.removeprefix("file://"), target)
