"""A file that is not a whole backup is refused, and changes nothing."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import shutil
import sqlite3
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpud.daemon.backup import create, restore
from gpud.model.errors import Forbidden, GpudError, Refused
from gpud.runner.processes import current_boot
from gpud.store import copies
from gpud.store.store import Store
from tests.harness.build import job
from tests.harness.needs import need_root

MANIFEST = "gpud-backup.json"


def add_job(state, spool):
    with contextlib.closing(Store(state / "gpud.db", "old")) as store:
        store.load(current_boot())
        (state / "spool" / spool).write_text("{}")
        store.add(1, lambda first: [replace(job(first), spool=spool)])


def new_state(path):
    for name in ("spool", "targets"):
        (path / name).mkdir(parents=True)
    add_job(path, "aa.json")
    return path


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    state = new_state(folder / "state")
    (state / "targets" / "0").write_text("json://localhost/secret")
    create.create(state, folder / "no-config", "old", folder / "file")
    return (folder / "file").read_bytes()


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def packed(files, link=None):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz", format=tarfile.GNU_FORMAT) as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            if name == link:
                header.type, header.linkname = tarfile.SYMTYPE, "../outside"
            tar.addfile(header, io.BytesIO(content))
    return out.getvalue()


def repacked(data, changes=None, sizes=None, **manifest):
    """Return the backup with these changes, and with a list of files that agrees with them."""
    files = members(data) | (changes or {})
    old = json.loads(files.pop(MANIFEST))
    files = {name: content for name, content in files.items() if content is not None}
    listed = {
        name: {"size": (sizes or {}).get(name, len(it)), "sha256": hashlib.sha256(it).hexdigest()}
        for name, it in files.items()
    }
    return packed({MANIFEST: json.dumps(old | {"files": listed} | manifest).encode()} | files)


def after_sql(data, statement):
    content = members(data)["gpud.db"]
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(content)
        database.executescript(statement)
        return repacked(data, {"gpud.db": database.serialize()})


def restored(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    (tmp_path / "state").mkdir(exist_ok=True)
    return restore.restore(tmp_path / "file", tmp_path / "state", contextlib.nullcontext)


def refusal(tmp_path, data):
    def never():
        pytest.fail("the daemon would have been stopped")

    (tmp_path / "file").write_bytes(data)
    (tmp_path / "state").mkdir(exist_ok=True)
    with pytest.raises(Refused) as raised:
        restore.restore(tmp_path / "file", tmp_path / "state", never)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "state"]
    return str(raised.value)


def test_a_backup_that_was_unpacked_and_packed_again_is_still_good(tmp_path, backup):
    assert restored(tmp_path, repacked(backup)).jobs == 1
    assert (tmp_path / "state/targets/0").read_text() == "json://localhost/secret"


def test_a_backup_with_the_first_released_schema_is_upgraded(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/0001/state.tar.gz") as tar:
        (old := tmp_path / "old").mkdir()
        for member in tar:
            if member.name.lstrip("./").startswith("gpud.db"):
                (old / member.name).write_bytes(tar.extractfile(member).read())
    jobs = create.create(old, tmp_path / "no-config", "old", tmp_path / "backup")
    done = restored(tmp_path, (tmp_path / "backup").read_bytes())
    assert (done.jobs, bool(done.unfinished)) == (jobs, True)
    Store(tmp_path / "state/gpud.db", "new", upgrade=False).close()


def test_a_cut_or_a_changed_byte_anywhere_is_noticed(tmp_path, backup):
    # The first ten bytes are gzip's header, which is mostly a time that nothing reads.
    for place in (0, *range(10, len(backup) - 10, 131), *range(len(backup) - 8, len(backup))):
        flipped = backup[:place] + bytes([backup[place] ^ 0xFF]) + backup[place + 1 :]
        assert "Nothing was changed" in refusal(tmp_path, flipped)
        assert "Nothing was changed" in refusal(tmp_path, backup[:place])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda it: members(it)["gpud.db"], "not a backup"),
        (lambda it: packed({"notes.txt": b"text"}), "not a backup"),
        (lambda it: packed({MANIFEST: b"[" * 100_000}), "not a backup"),
        (lambda it: it + gzip.compress(bytes(10**6)), "more than its list"),
        (lambda it: packed(members(it) | {"spool/bb.json": b"{}"}), "more than its list"),
        (lambda it: packed(members(it) | {"spool/aa.json": b"[]"}), "wrong checksum"),
        (lambda it: packed(members(it), link="spool/aa.json"), "not a plain file"),
        (lambda it: repacked(it, {"../outside": b""}), "does not belong"),
        (lambda it: repacked(it, {"spool/../../outside": b""}), "does not belong"),
        (lambda it: repacked(it, {"attempts/1-a/order.json": b""}), "does not belong"),
        (lambda it: repacked(it, {"restored": None}), "files are missing"),
        (lambda it: repacked(it, {"gpud.db": None}), "files are missing"),
        (lambda it: repacked(it, {"gpud.db": b""}), "is damaged"),
        (lambda it: repacked(it, {"gpud.db": members(it)["gpud.db"][:-8192]}), "is damaged"),
        (lambda it: repacked(it, sizes={"gpud.db": 2**60}), "is free"),
        (lambda it: repacked(it, sizes={"gpud.db": 10}), "wrong size"),
        (lambda it: repacked(it, format=2, files=None), "newer gpud"),
        (lambda it: repacked(it, owner="someone-else"), "only that user"),
        (lambda it: after_sql(it, "UPDATE alembic_version SET version_num = '9'"), "newer gpud"),
        (lambda it: after_sql(it, "UPDATE jobs SET spool = '../../outside'"), "not gpud's"),
        (lambda it: after_sql(it, "DROP TABLE accounts"), "is damaged"),
    ],
)
def test_a_bad_backup_is_refused_with_the_cause(tmp_path, backup, spoil, words):
    assert words in refusal(tmp_path, spoil(backup))


def test_a_target_does_not_go_to_another_person_who_has_the_uid(tmp_path, backup):
    assert "ann" in restored(tmp_path, repacked(backup, users={"0": "ann"})).strangers
    assert os.listdir(tmp_path / "state/targets") == []


def test_a_later_restore_of_the_same_backup_starts_at_a_later_id(tmp_path, backup):
    made_at = json.loads(members(backup)[MANIFEST])["made_at"]
    later = restored(tmp_path, repacked(backup, made_at=made_at - 86400)).next_id
    assert later > 186_400
    assert restored(tmp_path, backup).next_id == later, "the records here have gone further"


def test_the_revision_passes_any_that_the_box_can_have_sent_to_its_lab(tmp_path, backup):
    restored(tmp_path, backup)
    with contextlib.closing(Store(tmp_path / "state/gpud.db", "old")) as store:
        store.peek()
        assert store.revision > 10**9


def test_damaged_records_are_set_aside_as_they_are(tmp_path, backup):
    (tmp_path / "state").mkdir()
    for name in ("gpud.db", "gpud.db-wal"):
        (tmp_path / "state" / name).write_text(f"damaged {name}")
    aside = restored(tmp_path, backup).set_aside
    assert (aside / "gpud.db").read_text() == "damaged gpud.db"
    assert (aside / "gpud.db-wal").read_text() == "damaged gpud.db-wal"


def test_jobs_that_come_and_go_during_a_backup_keep_their_environments(tmp_path, monkeypatch):
    state, copy = new_state(tmp_path / "state"), copies.copy

    def busy_copy(source, target):
        add_job(state, "bb.json")
        wanted = copy(source, target)
        (state / "spool/aa.json").unlink()
        return wanted

    monkeypatch.setattr(copies, "copy", busy_copy)
    assert create.create(state, tmp_path / "no-config", "old", tmp_path / "file") == 2
    assert {"spool/aa.json", "spool/bb.json"} < members((tmp_path / "file").read_bytes()).keys()


def test_a_backup_replaces_only_an_earlier_backup_and_only_with_a_whole_one(tmp_path):
    state, file = new_state(tmp_path / "state"), tmp_path / "file"
    for _ in range(2):
        create.create(state, tmp_path / "no-config", "old", file)
    (tmp_path / "link").symlink_to(file)
    for other in (state / "gpud.db", state, tmp_path / "link"):
        with pytest.raises(Refused, match="not an earlier backup"):
            create.create(state, tmp_path / "no-config", "old", other)
    good = file.read_bytes()
    (state / "gpud.db").write_text("damaged")
    with pytest.raises(GpudError, match="cannot be used"):
        create.create(state, tmp_path / "no-config", "old", file)
    assert (file.read_bytes(), sorted(os.listdir(tmp_path))) == (good, ["file", "link", "state"])


def test_a_backup_needs_room_for_the_database_and_not_for_its_copy_from_an_upgrade(tmp_path):
    state, file = new_state(tmp_path / "state"), tmp_path / "file"
    (large := state / "gpud.db.schema-0001.bak").touch()
    os.truncate(large, shutil.disk_usage(tmp_path).total)
    assert create.create(state, tmp_path / "no-config", "old", file) == 1
    large.replace(state / "gpud.db-wal")
    with pytest.raises(Refused, match="is free"):
        create.create(state, tmp_path / "no-config", "old", file)


def test_even_root_does_not_open_a_personal_daemons_folder(tmp_path):
    need_root()
    os.chown(state := new_state(tmp_path / "state"), 65534, 65534)
    with pytest.raises(Forbidden, match="as that user"):
        create.create(state, tmp_path / "no-config", "old", tmp_path / "file")


def test_a_second_restore_to_an_empty_disk_does_not_repeat_the_first_ones_ids(tmp_path, backup):
    made_at = json.loads(members(backup)[MANIFEST])["made_at"]
    (second := tmp_path / "second").mkdir()
    first_id = restored(tmp_path, backup).next_id
    assert restored(second, repacked(backup, made_at=made_at - 60)).next_id >= first_id + 60
