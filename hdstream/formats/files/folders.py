"""Reads examples from a folder that has a subfolder, a Maildir or an mbox for each label."""

import os
import re
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.files.blocks import (
    MAX_ROW_CHARACTERS,
    errors_naming,
    format_suffix,
    joined_blocks,
    read_blocks,
    unreadable,
)
from hdstream.formats.files.columns import show
from hdstream.formats.files.mbox import read_eml, read_mbox
from hdstream.formats.files.request import NO_FIELDS, Examples, Request

_LEFT_BY_WINDOWS = ("thumbs.db", "desktop.ini")
_DELIVERED = ("cur", "new")


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises on a path that may not be read


def read_folder(folder: Path, request: Request) -> Examples:
    unlabelled = Request(request.columns, labelled=False)
    if _has_cur(folder):
        yield from _account(folder, unlabelled)
        return
    for entry in [folder] if folder.suffix == ".mbox" else _entries(folder):
        with errors_naming(show([entry.name])):
            if is_folder(entry):
                yield from _label_folder(entry, unlabelled, request.labelled)
            elif not request.labelled or format_suffix(entry) == ".mbox":
                yield from _read_file(entry, unlabelled)
            else:
                raise DataError(
                    "has no label, expected only a subfolder or an .mbox for each label here; "
                    "move it into its label's subfolder or out of the folder or, to read it alone, name the file"
                )


def _account(maildir: Path, request: Request) -> Examples:
    """Yields the mails of a Maildir that is named itself, and of its folders, each labelled with its folder's name."""
    folders = [entry for entry in _entries(maildir, hidden=True) if _has_cur(entry)]
    own_label = "INBOX" if folders else _folder_name(maildir.resolve())
    for folder, label in [(maildir, own_label), *((each, _folder_name(each)) for each in folders)]:
        yield from ((text, label, fields) for text, _, fields in _mails(folder, request))


def _folder_name(maildir: Path) -> str:
    """Returns a folder's name as its user sees it. IMAP writes other letters than ASCII in a variant of UTF-7."""

    def decoded(found: re.Match[str]) -> str:
        return f"+{found[1].replace(',', '/')}-".encode().decode("utf-7", "replace") if found[1] else "&"

    return re.sub("&([A-Za-z0-9+,]*)-", decoded, maildir.name.lstrip("."))


def _mails(maildir: Path, request: Request) -> Examples:
    """Yields a Maildir's mails in order of delivery, without those that are marked as deleted."""
    files = [file for name in _DELIVERED if is_folder(maildir / name) for file in _entries(maildir / name)]
    for file in sorted(files, key=lambda each: each.name):
        if "T" not in file.name.partition(":2,")[2] and _is_file(file):
            with errors_naming(show([file.name])):
                yield from read_eml(file, request)


def _label_folder(folder: Path, request: Request, labelled: bool) -> Examples:
    label, empty = folder.name.removesuffix(".mbox").strip(), True
    for text, _, fields in _examples_below(folder, request, (os.path.realpath(folder.parent),)):
        empty = False
        yield text, label, fields
    if labelled and (not label or (empty and not _is_maildir(folder))):
        raise DataError("is empty or has a blank name, expected a label with .txt or .eml files; correct or remove it")


def _examples_below(folder: Path, request: Request, above: tuple[str, ...]) -> Examples:
    """Yields the examples at any depth in a folder. `above` holds the real paths of its parents, to catch a loop."""
    if (real := os.path.realpath(folder)) in above:
        raise DataError("is a link to a folder above it; remove the link")
    if folder.suffix == ".mbox" and _is_file(folder / "mbox"):  # as Apple Mail exports a mailbox
        yield from read_mbox(folder / "mbox", request)
        return
    entries = _entries(folder)
    if _is_maildir(folder):  # its other files are a mail server's indexes
        yield from _mails(folder, request)
        entries = [entry for entry in entries if _has_cur(entry)]
    for entry in entries:
        with errors_naming(show([entry.name])):
            yield from (
                _examples_below(entry, request, (*above, real)) if is_folder(entry) else _read_file(entry, request)
            )


def _has_cur(folder: Path) -> bool:
    """Tells whether a folder is a Maildir beyond doubt."""
    return is_folder(folder / "cur")


def _is_maildir(folder: Path) -> bool:
    """A copy may have lost its empty folders, so `new` alone is enough if its files are not named as texts are."""
    if _has_cur(folder):
        return True
    return is_folder(folder / "new") and all(
        _is_file(entry) and entry.name[0].isdigit() and format_suffix(entry) not in _READERS
        for entry in _entries(folder / "new")
    )


def _read_file(path: Path, request: Request) -> Examples:
    reader = _READERS.get(format_suffix(path))
    if reader is None or not _is_file(path):
        raise DataError("unknown kind of file, expected a .txt, .eml or .mbox file; rename it or move it out")
    return reader(path, request)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - reading a pipe would wait for ever


def _read_text(path: Path, _: Request) -> Examples:
    yield joined_blocks(read_blocks(path, None), MAX_ROW_CHARACTERS, "keep one example a file").strip(), "", NO_FIELDS


def _entries(folder: Path, *, hidden: bool = False) -> list[Path]:
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise unreadable(error) from None
    return [folder / name for name in names if hidden or not (name.startswith(".") or name.lower() in _LEFT_BY_WINDOWS)]


_READERS = {".txt": _read_text, ".eml": read_eml, ".mbox": read_mbox}
