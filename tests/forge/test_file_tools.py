import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pulsing_kernel as pk
from pulsing_kernel.forge.inside import patches
from pulsing_kernel.forge.inside.text import Change, Text

NAME = "my café/ré sumé.txt"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def snapshot(folder):
    return {p: p.read_bytes() if p.is_file() else None for p in folder.rglob("*")}


def envelope(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


CHANGES = {
    "Edit": {"file_path": NAME, "old_string": "déux\nthree", "new_string": "twö\n2½\nthree"},
    "Write": {"file_path": NAME, "content": "one\ntwö\n2½\nthree"},
    "apply_patch": {
        "patch": envelope(f"*** Update File: {NAME}", "-déux", "+twö", "+2½", " three")
    },
}


@pytest.mark.parametrize("tool", CHANGES)
def test_a_change_keeps_line_ends_bom_encoding_and_mode(call, root, tool):
    (file := root / NAME).parent.mkdir()
    for encoding, mark in (
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("utf-16-be", "\ufeff"),
        ("cp1252", ""),
    ):
        for end in ("\n", "\r\n"):
            file.write_bytes(f"{mark}one{end}déux{end}three".encode(encoding))
            file.chmod(0o751)
            assert call("Read", file_path=NAME).content.startswith("     1\tone\n     2\tdéux\n")
            result = call(tool, **CHANGES[tool])
            assert result.content == f"Updated {NAME}" and "+twö" in result.structured["diff"]
            assert file.read_bytes() == f"{mark}one{end}twö{end}2½{end}three".encode(encoding)
            assert file.stat().st_mode & 0o777 == 0o751 and os.listdir(file.parent) == [file.name]


def test_an_edit_leaves_mixed_line_ends_and_odd_bytes_alone(call, root):
    (root / "f").write_bytes(b"a\r\n\x81\xff\x0c\nb\nc\r\nd\r\n")
    call("Edit", file_path="f", old_string="b", new_string="b1\nb2")
    assert (root / "f").read_bytes() == b"a\r\n\x81\xff\x0c\nb1\nb2\nc\r\nd\r\n"


def test_an_edit_takes_its_strings_literally_and_follows_a_link_inside(call, root):
    (root / "f").write_text("a.* a.* ab")
    (root / "link").symlink_to("f")
    call("Edit", file_path="link", old_string="a.*", new_string=r"\1\g<0>", replace_all=True)
    assert (root / "f").read_text() == r"\1\g<0> \1\g<0> ab" and (root / "link").is_symlink()


def test_what_cannot_be_done_says_why_and_changes_nothing(call, root, tmp_path):
    (tmp_path / "secret").write_text("a\n")
    (root / "out").symlink_to(tmp_path / "secret")
    (root / "up").symlink_to(tmp_path)
    (root / "dangling").symlink_to(tmp_path / "new")
    (root / "binary").write_bytes(b"a\0b")
    (root / "huge").write_bytes(b"a" * 10_000_001)
    (root / "twice.txt").write_text("x\naaa\nx\n")
    (root / "latin").write_bytes(b"caf\xe9 x")
    (root / "locked").write_text("a")
    (root / "locked").chmod(0o444)
    os.mkfifo(root / "fifo")
    before = snapshot(tmp_path)

    def refused(words, tool, **arguments):
        result = call(tool, **arguments)
        assert result.is_error and words in result.content, (tool, arguments, result.content)

    for path, words in {
        "../secret": "outside the root",
        str(tmp_path / "secret"): "outside the root",
        "out": "through a link",
        "up/secret": "through a link",
        "dangling": "through a link",
        "binary": "binary",
        "huge": "too large",
        "fifo": "not a plain file",
        ".": "a folder",
        "a\0": "not a path",
    }.items():
        refused(words, "Read", file_path=path)
        refused(words, "Write", file_path=path, content="b")
        refused(words, "Edit", file_path=path, old_string="a", new_string="b")
        refused(words, "apply_patch", patch=envelope(f"*** Update File: {path}", "-a", "+b"))
    for words, old, new in (
        ("lines 1 and 3", "x", "y"),
        ("lines 2 and 2", "aa", "b"),
        ("not in", "q", "r"),
        ("empty", "", "r"),
    ):
        refused(words, "Edit", file_path="twice.txt", old_string=old, new_string=new)
    for words, *lines in (
        ("are not there", "*** Update File: twice.txt", "-q", "+r"),
        ("lines 1 and 3", "*** Update File: twice.txt", "-x", "+y"),
        ("exists already", "*** Add File: twice.txt", "+y"),
        ("does not exist", "*** Delete File: absent"),
        ("must begin with", "*** Update File: twice.txt", "aaa"),
        ("outside the root", "*** Update File: twice.txt", "*** Move to: ../moved"),
        ("a file and a folder", "*** Add File: new", "+y"),
        ("exists", "*** Add File: twice.txt/below", "+y"),
        ("too long", f"*** Add File: fresh/{'n' * 300}", "+y"),
    ):
        refused(words, "apply_patch", patch=envelope("*** Add File: new/first", "+1", *lines))
    refused("names no file", "apply_patch", patch="please fix it")
    refused("cannot hold '→'", "Edit", file_path="latin", old_string="x", new_string="→")
    refused("read-only", "Write", file_path="locked", content="b")
    refused("Did you mean 'twice.txt'", "Read", file_path="twice.text")
    refused("has 3 lines", "Read", file_path="twice.txt", offset=4)
    refused("It takes: file_path, offset (optional)", "Read", path="twice.txt")
    refused("Did you mean 'Read'", "read")
    refused("not a PNG", "view_image", path="binary")
    for tool in ("Glob", "Grep"):
        refused("through a link", tool, pattern="a", path="up")
    refused("outside the root", "Glob", pattern="../*")
    assert snapshot(tmp_path) == before


def test_a_write_over_the_file_size_limit_leaves_the_old_file(make_forge, root):
    (root / "f").write_text("old")
    forge = make_forge(limits=pk.Limits(file_size="1kB"))
    result = forge.call("Write", file_path="f", content="x" * 2000).result()
    assert result.is_error and "file size limit of 1 kB" in result.content
    assert snapshot(root) == {root / "f": b"old"}


def test_grants_widen_the_file_tools(make_forge, tmp_path):
    (tmp_path / "seen").write_text("a"), (tmp_path / "changed").write_text("a")
    forge = make_forge(allow=pk.Allow(read=tmp_path / "seen", write=[tmp_path / "changed"]))
    assert forge.call("Read", file_path="../seen").result().content == "     1\ta"
    assert "read-only" in forge.call("Write", file_path="../seen", content="b").result().content
    forge.call("Write", file_path="../changed", content="b").result()
    assert [(tmp_path / name).read_text() for name in ("seen", "changed")] == ["a", "b"]


def test_edits_by_several_workers_are_all_kept(make_forge, root):
    forge = make_forge(workers=3)
    (root / "f").write_text("".join(f"<{n}>\n" for n in range(90)))
    edits = [{"file_path": "f", "old_string": f"<{n}>", "new_string": f"{n}"} for n in range(90)]
    pk.gather([forge.call("Edit", edit) for edit in edits]).result(60)
    assert (root / "f").read_text().split() == [str(n) for n in range(90)]


def test_reading_page_by_page_gives_every_line_once(call, root):
    lines = [f"line {n} \x0c{'x' * 90}" for n in range(1500)]
    (root / "f").write_text("\n".join(lines))
    seen = []
    while len(seen) < len(lines):
        page = call("Read", file_path="f", offset=len(seen) + 1).content.split("\n")
        seen += [row.partition("\t")[2] for row in page if not row.startswith("[")]
        assert len(seen) == len(lines) or f"offset {len(seen) + 1}" in page[-1]
    assert seen == lines
    assert call("Read", file_path="f", offset=3, limit=1).structured["last_line"] == 3


def test_a_patch_adds_moves_updates_and_deletes_together(call, root):
    (root / "a.py").write_text("def f():\n    return 1\n\ndef g():\n    return 1  \n")
    (root / "old").write_text("x\n")
    patch = envelope(
        *(
            "*** Update File: a.py",
            "*** Move to: lib/b.py",
            "@@ def g():",
            "-    return 1",
            "+    return 2",
        ),
        *("*** Add File: notes", "+hello", "+", "*** Delete File: old"),
    )
    assert not call("apply_patch", patch=patch.replace("\n", "\r\n")).is_error
    assert snapshot(root) == {
        root / "lib": None,
        root / "lib/b.py": b"def f():\n    return 1\n\ndef g():\n    return 2\n",
        root / "notes": b"hello\n\n",
    }


def test_a_diff_from_git_applies(call, root):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=root, encoding="utf-8")

    (root / "é a.txt").write_text("-- a\n" * 20 + "end")
    (root / "gone").write_text("x\n")
    git("init", "-q"), git("add", ".")
    (root / "é a.txt").write_text("-- a\n" * 9 + "++ b\n" + "-- a\n" * 10 + "end\n")
    (root / "gone").unlink()
    patch = git("diff")
    git("checkout", "-q", ".")
    assert not call("apply_patch", patch=patch).is_error
    assert git("diff") == patch


contents = st.text("ab-+@ \n", max_size=60) | st.lists(st.sampled_from(["a\n", "b\n", "\n"])).map(
    "".join
)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(contents, contents)
def test_the_diff_of_any_change_applies_as_that_change(old, new):
    if old != new:
        (part,) = patches.parse(Change("f", "f", Text(old), Text(new)).diff())
        assert patches.apply(part, Text(old)) == new


@pytest.mark.parametrize("searcher", ["rg", "grep"])
def test_grep_finds_lines(make_forge, root, monkeypatch, searcher):
    if searcher == "grep":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")
    (root / "sub é").mkdir()
    (root / "sub é/a:1.py").write_bytes("\ufeffx = 1\r\n--café 22\r\n".encode())
    (root / "b.txt").write_text("Café 3\n" + "many\n" * 5000)
    (root / "binary").write_bytes("café 4\0".encode())
    forge = make_forge()

    def grep(pattern, **more):
        return forge.call("Grep", pattern=pattern, **more).result(30)

    assert grep(r"--caf. \d+").content == "sub é/a:1.py:2:--café 22"
    assert [m["path"] for m in grep("café", ignore_case=True).structured["matches"]] == [
        "b.txt",
        "sub é/a:1.py",
    ]
    assert grep(r"\d", glob="*.{py,js}").content.count("a:1.py") == 2
    assert grep("3", path="b.txt").content == "b.txt:1:Café 3"
    assert grep("$(touch made)|absent") == pk.ToolResult(
        "No matches found.", False, {"matches": [], "truncated": False}
    )
    assert grep("many").structured["truncated"] and grep("(").is_error


def test_glob_lists_paths_and_does_not_follow_links_out(call, root, tmp_path):
    for name in ("a.py", "src/é b.py", "src/c.ts", ".git/d.py"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    (root / "src/loop").symlink_to(root)
    (root / "system").symlink_to("/usr/share")
    assert call("Glob", pattern="**/*.py").content == "a.py\nsrc/é b.py"
    assert call("Glob", pattern="*.{py,ts}", path="src").content == "src/c.ts\nsrc/é b.py"
    assert call("Glob", pattern=f"{root}/src/*.ts", path=None).content == "src/c.ts"
    assert call("Glob", pattern="*").structured["files"] == ["a.py", "src/"]


def test_an_image_is_known_by_its_content(call, root):
    (root / "plot.dat").write_bytes(PNG)
    (image,) = call("view_image", path="plot.dat").images
    assert (image.mime_type, image.data) == ("image/png", PNG)
