"""The store's files on a disk, on moto's S3 and on a mock of GCS."""

import contextlib
import threading
import time
import types
import uuid
from pathlib import Path

import pytest
from cluster import KEYS, Bucket
from gcs import Gcs
from pyarrow import fs

from cotsweep.errors import InputError, StorageError
from cotsweep.store.files import Files

TREE = {"top.json": b"1", "a/b/one.pt": b"22", "a/b/c/two.pt": b"333", "a/x": b"", "ab/y": b"4"}


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        patch.setattr("cotsweep.store.files.PATIENCE_SECONDS", 10.0)
        yield {"s3": Bucket(stack), "gcs": Gcs(stack)}


@pytest.fixture(params=["disk", "s3", "gcs"])
def location(request, servers):
    return "folder" if request.param == "disk" else servers[request.param].uri(uuid.uuid4().hex)


@pytest.fixture
def files(location):
    files = Files(location)
    for name, content in (TREE | {"a/.partial": b"5", "a/.hidden/z": b"6"}).items():
        files.write(name, content)
    return files


def test_files_are_read_replaced_and_deleted(files):
    assert {name: files.read(name) for name in TREE} == TREE
    files.write("a/x", large := bytes(range(256)) * 4000)
    assert files.read("a/x") == large
    assert (files.exists("a/x"), files.exists("a/b")) == (True, True)
    files.delete("a/x")
    files.delete("a/x")
    assert not files.exists("a/x")
    with pytest.raises(FileNotFoundError):
        files.read("a/x")


def test_listings_hold_sub_folders_and_nothing_hidden(files):
    assert files.names_in("") == ["a", "ab", "top.json"]
    assert files.names_in("a") == ["b", "x"]
    assert files.walk("") == {name: len(content) for name, content in TREE.items()}
    assert files.walk("a") == {"a/b/one.pt": 2, "a/b/c/two.pt": 3, "a/x": 0}
    assert (files.names_in("missing"), files.walk("missing")) == ([], {})


def test_a_folder_is_deleted_whole_and_alone(files):
    for outside in ("", "/", "a/..", "../other"):
        with pytest.raises(ValueError, match="below the root"):
            files.delete_folder(outside)
    files.delete_folder("a/b")
    assert files.names_in("a") == ["x"]
    files.delete_folder("a")
    files.delete_folder("a")
    assert files.names_in("") == ["ab", "top.json"]
    assert not files.exists("a/.partial")


def test_pull_copies_checkpoints_and_rm_and_prune_free_them(cli, location):
    released = Path(__file__).parent / "release/results"
    assert cli("pull", released, location, "--checkpoints").status == 0
    assert cli("pull", location, "mine", "--checkpoints").status == 0
    models = {p.relative_to(released): p.read_bytes() for p in released.glob("checkpoints/*/*")}
    assert {name: Path("mine", name).read_bytes() for name in models} == models
    assert cli("prune", "--results", location, "--yes").status == 0
    assert len(Files(location).walk("checkpoints")) == 1  # the interrupted trial's
    assert cli("rm", "stored", "--results", location, "--yes").status == 0
    assert not Files(location).walk("checkpoints") | Files(location).walk("risks")


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_an_outage_is_announced_and_waited_out_but_not_for_ever(servers, kind, caplog, monkeypatch):
    monkeypatch.setattr("cotsweep.store.files.GCS_RETRY_SECONDS", 0.1)
    server = servers[kind]
    (files := Files(server.uri("outage"))).write("name", b"kept")
    server.break_down("all")
    files.patience, began = 0.0, time.monotonic()
    if kind == "gcs":  # whose own client would go on for 15 minutes
        with pytest.raises(StorageError, match="cannot read"):
            files.read("name")
        assert time.monotonic() - began < 30

    def recover_once_announced():
        while "does not answer" not in caplog.text and time.monotonic() < began + 60:
            time.sleep(0.05)
        server.break_down("none")

    threading.Thread(target=recover_once_announced).start()
    files.patience = 100.0
    files.write("name", b"new")
    assert (files.read("name"), caplog.text.count("does not answer")) == (b"new", 1)


def test_a_listing_that_fails_on_gcs_is_not_taken_for_an_answer(servers, monkeypatch, request):
    servers["gcs"].break_down("listings")
    request.addfinalizer(lambda: servers["gcs"].break_down("none"))
    files = Files(servers["gcs"].uri("flaky") + "&retry_limit_seconds=0.1")
    monkeypatch.setattr("cotsweep.store.files.PATIENCE_SECONDS", 0.0)
    with pytest.raises(StorageError):
        files.names_in("risks")
    with contextlib.suppress(StorageError):  # pyarrow looks for a folder of that name too
        assert not files.exists("risks/missing.parquet")


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_a_missing_bucket_is_reported_at_once(servers, kind):
    files = Files(servers[kind].uri("name").replace("bucket/", "absent/"))
    files.patience, began = 60.0, time.monotonic()
    with pytest.raises(StorageError, match="absent"):
        files.write("format.json", b"{}")
    assert time.monotonic() - began < 30


def test_the_lookup_of_a_buckets_region_is_retried_and_shows_no_secret(monkeypatch, tmp_path):
    failures, disk = [], fs.LocalFileSystem()

    def from_uri(uri):
        failures.append(uri)
        if len(failures) <= 2:
            raise OSError(f"When resolving region for {uri}: AWS Error NETWORK_CONNECTION")
        return disk, str(tmp_path)

    monkeypatch.setattr(fs, "FileSystem", types.SimpleNamespace(from_uri=from_uri))
    with pytest.raises(InputError, match="cannot open 's3://bucket/name'") as refused:
        Files("s3://key:hunter2@bucket/name").exists("format.json")
    assert "hunter2" not in str(refused.value)
    worker = Files("s3://bucket/name")
    worker.patience = 60.0
    assert not worker.exists("format.json")
    assert len(failures) == 3
