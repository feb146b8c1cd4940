"""The `download` stage: lists a source's files with their checksums, and fetches a public set into the cache."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import pooch
from platformdirs import user_cache_path
from tqdm import tqdm

from steadfit import paths
from steadfit.data.clutter import is_clutter
from steadfit.errors import UserError, without_password
from steadfit.schema.base import Stored
from steadfit.schema.dataset import PublicSet, SourceSettings

UNREADABLE = ""  # in place of a hash: a broken link, or a file that may not be read
TIMEOUT_SECONDS = 20  # of silence from a server
CAUSES = {  # by the name of the error that requests raises
    "ChunkedEncodingError": "the connection broke before the file's end",
    "ConnectionError": "no connection",
    "ConnectTimeout": "no answer",
    "ReadTimeout": "no answer",
}


class Listing(Stored):
    """`data/raw/<dataset>/files.json`"""

    files: dict[str, str]  # from a path relative to the source, or a lone file's name, to its content hash


def download(dataset: str) -> None:
    source = SourceSettings.read(paths.source_config(dataset))
    if source.public:
        listing = Listing(files={path.name: md5 for path, md5 in cached_archives(source.public).items()})
    else:
        listing = list_files(Path(source.path))
    listing.write(paths.RAW / dataset / paths.LISTING)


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
    folder = Path(os.environ.get("STEADFIT_CACHE") or user_cache_path("steadfit")) / public_set
    if mirror := os.environ.get("STEADFIT_MIRROR"):
        urls = [f"{mirror.rstrip('/')}/{public_set}/{name}"]
    pooch.get_logger().disabled = True  # it would print the address with its password
    # Some servers label a .gz file as gzip-encoded unless asked not to, and it would arrive unpacked.
    headers = {"Accept-Encoding": "identity"}
    http = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUT_SECONDS, headers=headers)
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


def _copy(url: str, target: str, _: object) -> None:
    """A pooch downloader for a mirror that is a folder."""
    shutil.copyfile(url.removeprefix("file://"), target)


def list_files(source: Path) -> Listing:
    try:
        if not source.is_dir():
            return Listing(files={source.name: _hash(source)})
        files = dict.fromkeys(sorted(_walk(source, "")), UNREADABLE)
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}. Check its path and rights.") from None
    if not files:
        raise UserError(f"{source} is empty. Put the images in it, in one subfolder for each class.")
    root = f"{source}{os.sep}"
    for name in tqdm(files, "Listing", unit=" files", delay=2, leave=False):
        try:
            files[name] = _hash(root + name)
        except OSError:
            continue  # `preprocess` reports it by name
    return Listing(files=files)


def _walk(source: Path, folder: str) -> Iterator[str]:
    with os.scandir(source / folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            name = folder + entry.name
            if not name.isascii() and (shown := os.fsencode(name).decode(errors="backslashreplace")) != name:
                raise UserError(f"{source}: the name {shown} is not UTF-8, so it cannot be recorded. Rename it.")
            linked = entry.is_symlink()
            if linked and (source / name).is_dir():
                raise UserError(
                    f"{source / name} is a link to a folder, and DVC cannot see changes inside one. "
                    "Make it a real folder. The files in it may be links."
                )
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(source, name + "/")
            elif linked or entry.is_file():
                yield name


def _hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    # Path objects and hashlib.file_digest each cost more than hashing a small image does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()
