"""The `download` stage: lists a source's files with their checksums, and fetches a public set into the cache."""

from pathlib import Path

from steadfit import paths
from steadfit.data.read.fetch import cached_archives
from steadfit.data.read.listing import Listing, list_source
from steadfit.schema.dataset import SourceSettings


def download(dataset: str) -> None:
    source = SourceSettings.read(paths.source_config(dataset))
    if source.public:
        listing = Listing(files={path.name: md5 for path, md5 in cached_archives(source.public).items()})
    else:
        listing = list_source(dataset, Path(source.path))
    listing.write(paths.RAW / dataset / paths.LISTING)
