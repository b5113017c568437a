from gpud.runner.accounts import container_uids


def test_the_uids_of_rootless_containers_are_read_and_bad_lines_are_skipped(tmp_path):
    file = tmp_path / "subuid"
    assert container_uids(file) == {}
    lines = (b"root:100000:10", b"0:4294967290:99", b"7:5:0", b"no\xffbody\0:1:1", b"x", b"8:1:2")
    file.write_bytes(b"\r\n".join(lines))
    assert container_uids(file) == {
        0: [range(100000, 100010), range(4294967290, 4294967295)],
        8: [range(1, 3)],
    }
