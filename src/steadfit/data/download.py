"""The `download` stage: fetches and verifies a public set, or lists a user's files."""

import hashlib
import os
import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from steadfit import paths
from steadfit.errors import UserError, without_password
from steadfit.data.listing import Listing, list_files
from steadfit.schema.dataset import PublicSet, SourceSettings

TIMEOUT_SECONDS = 20  # of silence from a server


def download(dataset: str) -> None:
    source = SourceSettings.read(paths.source_config(dataset))
    folder = paths.RAW / dataset
    if source.public is None:
        list_files(Path(source.path)).write(folder / paths.LISTING)
        return
    files = _published_files(source.public)
    cached = [fetch(source.public.name, name, md5, urls) for name, (md5, urls) in files.items()]
    Listing(files={name: md5 for name, (md5, _) in files.items()}).write(folder / paths.LISTING)
    for path in cached:
        shutil.copyfile(path, folder / path.name)


def torchvision_class(public: PublicSet) -> Any:
    module, _, name = str(public.torchvision).rpartition(".")
    return getattr(import_module(module), name)


def _published_files(public: PublicSet) -> dict[str, tuple[str, list[str]]]:
    """From each file's name to its MD5 sum and addresses. The bundled sets have no files."""
    if public.torchvision is None:
        return {}
    published = torchvision_class(public)
    if public.reader == "cifar":
        return {published.filename: (published.tgz_md5, [published.url])}
    return {name: (md5, [host + name for host in published.mirrors]) for name, md5 in published.resources}


def fetch(public_set: str, name: str, md5: str, urls: list[str]) -> Path:
    """The file in this machine's cache. It only gets its name there once its checksum is right."""
    path = Path(os.environ.get("STEADFIT_CACHE") or user_cache_path("steadfit")) / public_set / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if mirror := os.environ.get("STEADFIT_MIRROR"):
        urls = [f"{mirror.rstrip('/')}/{public_set}/{name}"]
    partial = path.with_name(f"{name}.partial")
    failures = []
    with FileLock(path.with_name(f"{name}.lock")):
        if path.exists() and _md5(path) == md5:
            return path
        for url in urls:
            try:
                _copy(url, partial)
                if _md5(partial) == md5:
                    return partial.replace(path)
                failures.append(f"{without_password(url)}: the checksum is wrong, so the file is cut or corrupt")
            except OSError as error:  # requests' errors are of this kind too
                failures.append(f"{without_password(url)}: {_cause(error)}")
            finally:
                partial.unlink(missing_ok=True)
    raise UserError(
        f"{name} could not be downloaded.\n  " + "\n  ".join(failures) + "\nCheck the connection and run again, "
        f"or set STEADFIT_MIRROR to a URL or a folder that holds {public_set}/{name}."
    )


def _copy(url: str, path: Path) -> None:
    import requests  # a user's own files need no network

    if not url.startswith(("http://", "https://")):
        shutil.copyfile(url.removeprefix("file://"), path)
        return
    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}) as response:
        if not response.ok:
            raise OSError(f"the server answered {response.status_code} {response.reason}")
        size = int(response.headers.get("Content-Length", 0)) or None
        with path.open("wb") as file, tqdm(desc=path.stem, total=size, unit="B", unit_scale=True) as bar:
            for block in response.iter_content(2**16):
                bar.update(file.write(block))


def _cause(error: OSError) -> str:
    causes = {
        "ChunkedEncodingError": "the connection broke before the file's end",
        "ConnectionError": "no connection",
        "ConnectTimeout": "no answer",
        "ReadTimeout": "no answer",
    }
    return causes.get(type(error).__name__) or error.strerror or without_password(str(error))


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
