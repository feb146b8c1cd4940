import gzip
import hashlib
import io
import logging
import pickle
import shutil
import struct
import tarfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pooch
import pytest
from projects import free_port, prepare
from torchvision.datasets import CIFAR10, MNIST, FashionMNIST

from steadfit.data.read.fetch import fetch
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.stages.preprocess import preprocess

CONTENT = b"pixels" * 1000
MD5 = hashlib.md5(CONTENT).hexdigest()


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Cutting(Quiet):
    def copyfile(self, source, target):
        target.write(source.read(100))


class Labelling(Quiet):
    def end_headers(self):
        self.send_header("Content-Encoding", "gzip")
        super().end_headers()


@contextmanager
def mirror(folder, monkeypatch, handler=Quiet):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("STEADFIT_MIRROR", f"http://user:secret@127.0.0.1:{server.server_port}/")
        try:
            yield
        finally:
            server.shutdown()


@pytest.fixture
def host(workspace):
    (workspace / "host/set").mkdir(parents=True)
    (workspace / "host/set/a.gz").write_bytes(CONTENT)
    return workspace / "host"


def prepared(name, **settings):
    prepare({name: {"source": f"conf/source/{name}.yaml", **settings}}, {"a": {"dataset": name, "recipe": "dense"}})
    return Store(Path("data/processed", name))


@pytest.mark.long
def test_mnist_arrives_whole_and_keeps_its_official_test_set(workspace, test_data, monkeypatch):
    with mirror(test_data, monkeypatch):
        store = prepared("mnist")
    info = store.info
    assert [sum(info.counts[split]) for split in ("train", "val", "test")] == [55_000, 5_000, 10_000]
    assert info.classes == list("0123456789")
    official = gzip.decompress((test_data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    assert store.x[store.rows("test")].tobytes() == official
    assert store.y[store.rows("test")][:5].tolist() == [7, 2, 1, 0, 4]
    assert np.abs(np.array(info.counts["val"]) - np.add(info.counts["val"], info.counts["train"]) / 12).max() < 1


def test_a_file_is_downloaded_once_for_each_machine(host, monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(pooch.get_logger(), "handlers", [logging.StreamHandler(log)])
    with mirror(host, monkeypatch):
        fetch("set", "a.gz", MD5, [])
    assert fetch("set", "a.gz", MD5, []).read_bytes() == CONTENT  # the server is gone
    assert "secret" not in log.getvalue()


def test_a_folder_serves_as_a_mirror_and_mends_a_damaged_cache(host, monkeypatch):
    monkeypatch.setenv("STEADFIT_MIRROR", str(host))
    fetch("set", "a.gz", MD5, []).write_bytes(b"damaged")
    assert fetch("set", "a.gz", MD5, []).read_bytes() == CONTENT


@pytest.mark.parametrize("encode", [bytes, gzip.compress], ids=["only labelled", "compressed again"])
def test_a_gzip_encoded_answer_gives_the_published_file(host, monkeypatch, encode):
    published = gzip.compress(CONTENT)
    (host / "set/a.gz").write_bytes(encode(published))
    with mirror(host, monkeypatch, Labelling):
        with pytest.raises(UserError, match="checksum is wrong"):
            fetch("set", "a.gz", "0" * 32, [])
        assert fetch("set", "a.gz", hashlib.md5(published).hexdigest(), []).read_bytes() == published


def test_the_next_address_is_tried(host, monkeypatch):
    urls = [f"http://127.0.0.1:{free_port()}/a.gz", str(host / "set/a.gz")]
    assert fetch("set", "a.gz", MD5, urls).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("handler", "name", "md5", "cause"),
    [(Quiet, "a.gz", "0" * 32, "checksum is wrong"), (Cutting, "a.gz", MD5, "broke"), (Quiet, "b.gz", MD5, "404")],
)
def test_a_failed_download_says_why_and_leaves_nothing(host, monkeypatch, handler, name, md5, cause):
    with mirror(host, monkeypatch, handler), pytest.raises(UserError, match=cause) as error:
        fetch("set", name, md5, [])
    assert "STEADFIT_MIRROR" in str(error.value)
    assert "secret" not in str(error.value)
    assert list(Path("cache/set").iterdir()) == []


@pytest.mark.parametrize(
    ("public", "published", "classes"),
    [("mnist", MNIST, ["0", "1"]), ("fashion-mnist", FashionMNIST, ["T-shirt/top", "Trouser"])],
)
def test_a_set_in_mnists_format_keeps_its_official_test_set(host, monkeypatch, public, published, classes):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 28, 28), np.uint8)
    labels = (np.arange(60) % 10).astype(np.uint8)
    files = {}
    for prefix, rows in (("train", slice(50)), ("t10k", slice(50, 60))):
        count = len(labels[rows])
        files[f"{prefix}-images-idx3-ubyte.gz"] = struct.pack(">4i", 2051, count, 28, 28) + pixels[rows].tobytes()
        files[f"{prefix}-labels-idx1-ubyte.gz"] = struct.pack(">2i", 2049, count) + labels[rows].tobytes()
    assert set(files) == {name for name, _ in published.resources}
    (host / public).mkdir()
    for name, content in files.items():
        (host / public / name).write_bytes(gzip.compress(content))
    sums = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in (host / public).iterdir()]
    monkeypatch.setattr(published, "resources", sums)
    with mirror(host, monkeypatch):
        store = prepared(public, split={"val": 10})
        assert [path.name for path in Path("data/raw", public).iterdir()] == ["files.json"]
        shutil.rmtree("cache")
        preprocess(public)  # it fetches the archives again
    assert np.array_equal(store.x[store.rows("test")][..., 0], pixels[50:])
    assert [store.info.classes[label] for label in store.y[store.rows("test")][:2]] == classes


def test_cifar10_is_read_from_an_archive_in_its_format(host, monkeypatch):
    planes = np.random.default_rng(0).integers(0, 256, (6, 10, 3072), np.uint8)
    names = [name for name, _ in CIFAR10.train_list + CIFAR10.test_list]
    files = {name: pickle.dumps({"data": data, "labels": [0, 1] * 5}) for name, data in zip(names, planes, strict=True)}
    files["batches.meta"] = pickle.dumps({"label_names": ["airplane", "automobile"]})
    archive = host / "cifar10" / CIFAR10.filename
    archive.parent.mkdir()
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    sums = [[name, hashlib.md5(content).hexdigest()] for name, content in files.items()]
    monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(CIFAR10, "train_list", sums[:5])
    monkeypatch.setattr(CIFAR10, "test_list", sums[5:6])
    monkeypatch.setitem(CIFAR10.meta, "md5", sums[6][1])
    with mirror(host, monkeypatch):
        store = prepared("cifar10", split={"val": 10})
    assert np.array_equal(store.x[store.rows("test")], planes[5].reshape(10, 3, 32, 32).transpose(0, 2, 3, 1))
    assert store.info.counts == {"train": [20, 20], "val": [5, 5], "test": [5, 5]}
