"""The guard on outputs, through the writers that consult it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mctrain.errors import UserError
from mctrain.files import file_name, write_text
from mctrain.outputs import RECORD, OutputGuard


def write(folder, name, text, command="align", **options):
    with OutputGuard(command, folder, **options) as guard:
        guard.check([folder / name])
        write_text(folder / name, text)


def test_a_command_replaces_its_own_files_wherever_the_folder_goes(tmp_path):
    write(tmp_path / "out", "sub/a.txt", "first")
    write(tmp_path / "out/sub", "a.txt", "second")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    write(copy, "sub/a.txt", "third")
    size = (copy / RECORD).stat().st_size
    write(copy, "sub/a.txt", "third")
    assert (copy / "sub/a.txt").read_text() == "third"
    assert (copy / RECORD).stat().st_size == size


@pytest.mark.parametrize(
    ("writer", "reason"),
    [("user", "no record of writing"), ("editor", "has changed"), ("train", "by `mctrain train`")],
)
def test_any_other_file_needs_overwrite(tmp_path, writer, reason):
    path = tmp_path / "a.txt"
    if writer == "editor":  # neither the size nor the time shows this edit
        write(tmp_path, "a.txt", "ours")
        before = path.stat()
        path.write_text("mine")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif writer == "user":
        path.write_text("mine")
    else:
        write(tmp_path, "a.txt", "mine", command=writer)
    with pytest.raises(UserError, match=f"{reason}.*--overwrite"):
        write(tmp_path, "a.txt", "new")
    assert path.read_text() == "mine"
    write(tmp_path, "a.txt", "new", overwrite=True)
    write(tmp_path, "a.txt", "newer")
    assert path.read_text() == "newer"


def test_adopting_takes_unrecorded_files_but_not_edited_ones(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    write(tmp_path, "a.txt", "new", adopt=True)
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(UserError, match="has changed"):
        write(tmp_path, "a.txt", "new", adopt=True)


@pytest.mark.parametrize("spelling", ["out/a", "out/../out/a", "folder/a", "soft", "hard"])
def test_an_input_is_never_replaced(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "out", "a", "ours, and now an input")
    Path("folder").symlink_to("out")
    Path("soft").symlink_to("out/a")
    Path("hard").hardlink_to("out/a")
    with pytest.raises(UserError, match="is an input"):
        write(tmp_path / "out", "a", "new", inputs=[Path(spelling)], overwrite=True)
    with pytest.raises(UserError, match="is an input"):
        write(Path(), spelling, "new", inputs=[tmp_path / "out/a"], overwrite=True)


def test_what_is_not_a_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    for name in ("pipe", "folder", "file/a"):
        with pytest.raises(UserError, match="a file"):
            write(tmp_path, name, "new", overwrite=True)
    with pytest.raises(UserError, match="cannot hold the output"):
        write(tmp_path / "file/out", "a", "new")


def test_an_edit_during_the_work_loses_neither_file(tmp_path):
    with OutputGuard("align", tmp_path) as guard:
        guard.check([tmp_path / "a.txt"])
        (tmp_path / "a.txt").write_text("mine")
        with pytest.raises(UserError, match="kept as") as refusal:
            write_text(tmp_path / "a.txt", "hours of work")
    [spare] = tmp_path.glob("new*a.txt")
    assert str(spare) in str(refusal.value)
    assert (spare.read_text(), (tmp_path / "a.txt").read_text()) == ("hours of work", "mine")


def test_a_kill_at_any_point_leaves_the_record_true(tmp_path, monkeypatch):
    write(tmp_path, "a.txt", "first")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda *_: sys.exit())
        write(tmp_path, "a.txt", "recorded, but never in place")
    with (tmp_path / RECORD).open("ab") as record:
        record.write(b'["b.txt", "al')
    write(tmp_path, "a.txt", "second")
    write(tmp_path, "a.txt", "third")
    assert (tmp_path / "a.txt").read_text() == "third"


def test_two_processes_share_a_folder(tmp_path):
    script = """
import sys, pathlib
from mctrain.files import write_text
from mctrain.outputs import OutputGuard
with OutputGuard("align", pathlib.Path(sys.argv[1])) as guard:
    for n in range(100):
        write_text(guard.folder / f"{sys.argv[2]}{n}", "alone")
        write_text(guard.folder / f"both{n}", sys.argv[2])
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    files = list(tmp_path.glob("[!.]*"))
    assert len(files) == 300
    OutputGuard("align", tmp_path).check(files)


def test_file_names_stay_in_their_folder_and_differ(tmp_path):
    texts = ["", "..", "a/b", "a%2Fb", "a~2", "语" * 200 + "1", "语" * 200 + "2"]
    for text in texts:
        write(tmp_path, f"{file_name(text)}.TextGrid", text)
    assert sorted(path.read_text() for path in tmp_path.glob("*.TextGrid")) == sorted(texts)
    assert file_name("spk1-utt_2.5") == "spk1-utt_2.5"
