"""The store is its owner's alone, unless it was shared on purpose."""

import json
import os
import stat

import pytest
from harness import CSV

from pipeline_cli.io.store.entries import FORMAT_VERSION
from pipeline_cli.io.store.fingerprints import digest


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def made(folder, bits):
    folder.mkdir()
    folder.chmod(bits)
    return folder


def fill(project):
    """Stores a table and a log of records. Returns the modes of the entries' folders, and of their files."""
    project.write("a.csv", "email\na@example.com\n")
    list(project.load(CSV).loader())
    list(project.load(project.photos(), "decode", {"resize": 4}, {"cache": "disk"}).loader())
    files = [*project.store.glob("*/*.bin"), *project.store.glob("*/*.json")]
    return {mode(file.parent) for file in files}, set(map(mode, files))


def test_a_new_store_is_private(project):
    assert fill(project) == ({0o700}, {0o600})
    assert mode(project.store.parent) == mode(project.store) == 0o700


@pytest.mark.parametrize(("umask", "bits"), [(0o022, 0o755), (0o002, 0o775)])
def test_a_store_that_the_umask_left_open_is_closed(project, umask, bits):
    os.umask(umask)
    made(project.store.parent, bits)
    made(project.store, bits)
    fill(project)
    assert (mode(project.store.parent), mode(project.store)) == (bits, 0o700)


@pytest.mark.parametrize("bits", [0o755, 0o1777])
def test_the_users_own_folders_keep_their_modes(project, bits):
    made(project.store.parent, bits)
    (made(project.store, 0o755) / "notes.txt").touch()
    assert fill(project) == ({0o700}, {0o600})
    assert (mode(project.store.parent), mode(project.store)) == (bits, 0o755)


def test_a_setgid_bit_that_was_only_inherited_shares_nothing(project):
    project.store.parents[1].chmod(0o2755)
    project.store.mkdir(parents=True)
    fill(project)
    assert not mode(project.store) & 0o077


@pytest.mark.parametrize(("bits", "file_bits"), [(0o770, 0o660), (0o2775, 0o664), (0o2750, 0o640)])
def test_a_shared_store_stays_open_to_its_group(project, bits, file_bits):
    made(project.store.parent, bits)
    assert fill(project) == ({bits}, {file_bits})
    assert mode(project.store.parent) == mode(project.store) == bits


def test_entries_of_earlier_versions_are_evicted(project):
    fill(project)
    manifests = list(project.store.glob("*/entry.json"))
    for step, file in zip((-1, 1), manifests, strict=False):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"version": FORMAT_VERSION + step}))
    older, newer = (file.parent.rename(project.store / digest(str(file))) for file in manifests[:2])
    fill(project)
    assert not older.exists() and newer.exists()
