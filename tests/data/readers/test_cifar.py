import functools
import hashlib
import http.server
import os
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest

import pdejax
from pdejax.data.dataset import checksum
from pdejax.data.readers import download
from tests.support import write_cifar10


def python2_batch(rows, labels):
    """The opcodes with which Python 2 wrote the official files."""

    def text(data):
        return b"T" + len(data).to_bytes(4, "little") + data

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    )
    array += b"(K\1K" + bytes([len(rows)]) + b"M\0\x0c\x86" + dtype + b"\x89"
    array += text(rows.tobytes()) + b"tb"
    numbers = b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + numbers + b"u."


def as_python(binary, folder, protocol):
    folder.mkdir()
    for path in binary.glob("*.bin"):
        records = np.fromfile(path, np.uint8).reshape(-1, 3073)
        rows, labels = records[:, 1:].copy(), records[:, 0]
        batch = {b"data": rows, b"labels": list(labels) if protocol == 4 else labels.tolist()}
        data = pickle.dumps(batch, protocol) if protocol else python2_batch(rows, labels)
        (folder / path.stem).write_bytes(data)
    (folder / "batches.meta").write_bytes(
        pickle.dumps({b"label_names": [b"c%d" % i for i in range(10)]})
    )
    return folder


def archived(folder, path):
    with tarfile.open(path, "w:gz") as tar:
        tar.add(folder, "cifar-10-batches")
    return path


@pytest.mark.parametrize(
    "protocol", [None, 2, 4, 5], ids=lambda p: f"protocol {p or 'of Python 2'}"
)
def test_every_form_gives_the_same_data(protocol, tiny_cifar, tmp_path):
    python = as_python(tiny_cifar, tmp_path / "cifar-10-batches-py", protocol)
    archives = [archived(python, tmp_path / "cifar-10-python.tar.gz")]
    (tmp_path / "only").mkdir()
    archives.append(archived(tiny_cifar, tmp_path / "only" / "cifar-10-binary.tar.gz"))
    expected = checksum(pdejax.load_dataset(tiny_cifar))
    for source in (python, tmp_path, *archives, tmp_path / "only"):
        assert checksum(pdejax.load_dataset(source)) == expected
    assert pdejax.load_dataset(python).class_names[3] == "c3"


def test_cifar100_in_python_has_fine_labels_and_two_sets_need_a_choice(tiny_cifar, tmp_path):
    folder = tmp_path / "cifar-100-python"
    folder.mkdir()
    batch = {"data": np.zeros((1, 3072), np.uint8), "fine_labels": [42], "coarse_labels": [3]}
    for name in ("train", "test"):
        (folder / name).write_bytes(pickle.dumps(batch))
    assert pdejax.load_dataset(tmp_path).train.labels.tolist() == [42]
    shutil.copytree(tiny_cifar, tmp_path / "cifar-10-batches-bin")
    with pytest.raises(ValueError, match="name one of them"):
        pdejax.load_dataset(tmp_path)


def test_a_pickle_runs_no_code(tiny_cifar, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = as_python(tiny_cifar, tmp_path / "batches", 4)
    for data, message in [
        (Call(), r"asks to run \w+.mkdir"),
        (np.array([None]), "not of integers"),
        (np.zeros((2, 5), np.uint8), "not a cifar10 batch"),
    ]:
        (folder / "test_batch").write_bytes(pickle.dumps({"data": data, "labels": [0, 1]}))
        with pytest.raises(ValueError, match=f"test_batch .*{message}"):
            pdejax.load_dataset(folder)
    assert not (tmp_path / "ran").exists()


def test_a_cut_or_huge_archive_is_refused(tiny_cifar, tmp_path):
    path = archived(tiny_cifar, tmp_path / "data.tgz")
    with pytest.raises(ValueError, match=r"past the limit of 0\.0001 GB"):
        pdejax.load_dataset(path, max_gigabytes=1e-4)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(ValueError, match=r"data\.tgz cannot be read"):
        pdejax.load_dataset(path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a tiny archive on the loopback, in place of the real one."""
    served = tmp_path / "served"
    served.mkdir()
    data = archived(write_cifar10(served), tmp_path / "whole.tar.gz").read_bytes()
    (served / "cifar.tar.gz").write_bytes(data)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{httpd.server_port}/cifar.tar.gz"
        archive = download.Archive(url, hashlib.sha256(data).hexdigest())
        monkeypatch.setattr(download, "ARCHIVES", {"cifar10": archive})
        monkeypatch.setenv("PDEJAX_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield httpd
        httpd.shutdown()


def test_a_name_is_downloaded_once_with_a_bar(server, tmp_path, capsys):
    first = pdejax.load_dataset("cifar10")
    assert "100%" in capsys.readouterr().err
    (tmp_path / "served" / "cifar.tar.gz").unlink()
    assert checksum(pdejax.load_dataset("cifar10")) == checksum(first)
    assert checksum(pdejax.load_dataset(tmp_path / "served")) == checksum(first)


def test_a_failed_download_leaves_nothing_and_says_which_file_goes_where(server, tmp_path):
    (tmp_path / "served" / "cifar.tar.gz").write_bytes(b"<html>Log in first</html>")
    with pytest.raises(ValueError, match="SHA256 hash"):
        pdejax.load_dataset("cifar10")
    (tmp_path / "served" / "cifar.tar.gz").unlink()
    by_hand = tmp_path / "data" / "cifar.tar.gz"
    with pytest.raises(OSError, match=f"Could not download .*cifar.tar.gz.* put it at {by_hand}"):
        pdejax.load_dataset("cifar10")
    assert list(by_hand.parent.iterdir()) == []
    shutil.copy(tmp_path / "whole.tar.gz", by_hand)
    assert len(pdejax.load_dataset("cifar10").train) == 100
