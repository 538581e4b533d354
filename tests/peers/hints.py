"""Tables of commands that fail, and of the commands that their messages suggest.

    COMMAND                 It must fail. Steps before it, parted by `&&`, must succeed.
      ! TEXT                The message has this text. A `…` stands for words to paste.
      + FLAGS               A remedy: the command with these flags,
      ~ OLD => NEW          or with this change,
      > COMMAND             or another command.

A remedy may go on with `&&`, and end in `-> TEXT`, which its last step must print. In it, `…` is what the message
gave, and `AGAIN` the command that failed. A step that starts with `$` is the shell's. Each remedy starts from the
state that the failure left. Only names that start with `out` may be written. A line indented by four continues
the one before.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from stores import FIXTURES
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, run, succeed


def cases(table):
    """Parametrizes a test's `case` with the table's."""
    found = [text.splitlines() for text in re.split(r"\n(?=\S)", table.strip().replace("\n    ", " "))]
    return pytest.mark.parametrize("case", found, ids=[lines[0].rpartition(" && ")[2] for lines in found])


def copy_fixtures(*names):
    """Copies fixtures into the current folder, under their last names."""
    for name in names:
        (shutil.copytree if (FIXTURES / name).is_dir() else shutil.copy)(FIXTURES / name, Path(name).name)


def perform(steps, **options):
    """What the last step prints."""
    printed = ""
    for step in steps:
        if step.startswith("$"):
            done = subprocess.run(step[1:], shell=True, capture_output=True, text=True, timeout=120, check=False)
            assert done.returncode == 0, f"{step}: {done.stderr}"
            printed = done.stdout
        else:
            printed = succeed(*shlex.split(step), **options)
    return printed


def provoke(steps, **options):
    """Removes earlier outputs, and gives what the last step prints as it fails."""
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    perform(steps[:-1], **options)
    done = run(*shlex.split(steps[-1]), **options)
    assert done.returncode in (DATA_AT_FAULT, COMMAND_AT_FAULT), f"status {done.returncode}: {done.stderr}"
    return done.stderr + done.stdout


def follow(case, **options):
    """Checks one case in the current folder. Options go to `subprocess.run`."""
    steps, rows = case[0].split(" && "), [line.strip().split(" ", 1) for line in case[1:]]
    hints, remedies = [text for sign, text in rows if sign == "!"], [row for row in rows if row[0] != "!"]
    assert hints and remedies
    for sign, text in remedies:
        message = provoke(steps, **options)
        for hint in hints:
            found = re.search(re.escape(hint).replace("…", "(.+)"), message)
            assert found, f"no {hint!r} in: {message}"
            text = text.replace("…", found[1]) if found.groups() else text
        text, _, expected = text.partition(" -> ")
        first, *rest = text.replace("AGAIN", steps[-1]).split(" && ")
        if sign == "~":
            old, new = first.split(" =>")
            assert old in steps[-1]
            first = steps[-1].replace(old, new.strip())
        printed = perform([f"{steps[-1]} {first}" if sign == "+" else first, *rest], **options)
        assert expected in printed, f"{text} printed: {printed}"
