import os
import threading

import pytest

from eigenstream.atomic import remove_drafts, replacing


def test_a_link_and_the_permissions_stay(tmp_path):
    target, link = tmp_path / ("long" * 63), tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
        assert target.read_text() == "old"
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    heard = []
    reader = threading.Thread(target=lambda: heard.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with replacing(pipe) as file:
        file.write(b"new")
    reader.join(10)
    assert (heard, pipe.is_fifo()) == ([b"new"], True)


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, replacing(tmp_path / "absent" / "a"):
        pass
    assert caught.value.filename == str(tmp_path / "absent" / "a")


def test_only_the_drafts_of_one_file_are_removed(tmp_path):
    with replacing(tmp_path / "other") as kept:
        killed = replacing(tmp_path / "model")
        left = killed.__enter__()
        remove_drafts(tmp_path / "model")
        assert (os.path.exists(left.name), os.path.exists(kept.name)) == (False, True)
        killed.gen.close()
