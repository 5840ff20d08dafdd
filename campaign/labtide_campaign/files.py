"""Reading and writing whole files."""

import os
import re
from pathlib import Path

from labtide_campaign.errors import InvalidInput


def is_yaml(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def read_text(path: Path) -> str:
    from bs4 import UnicodeDammit  # slow to import, and most commands read no file

    try:
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    return text or ""


def read_document(path: Path) -> str:
    """The text of a PDF, or of any other file as it is."""
    if path.suffix.lower() != ".pdf":
        text = read_text(path)
    else:
        import pypdf

        try:
            text = "\n\n".join(page.extract_text() for page in pypdf.PdfReader(path).pages)
        except (pypdf.errors.PyPdfError, OSError, ValueError) as error:
            raise InvalidInput(f"{path}: not a readable PDF: {error}") from None
    if not text.strip() or (path.suffix.lower() != ".pdf" and "\0" in text):
        raise InvalidInput(
            f"{path}: it holds no text; it must be plain text, Markdown, or a PDF that isn't just a scan"
        )
    return text.encode(errors="replace").decode()


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a crash leaves the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InvalidInput(f"{path}: can't be written: {error.strerror}") from None


def file_name(name: str, suffix: str) -> str:
    """One that any system allows, for a campaign's name."""
    return (re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "campaign") + suffix


def check_suffix(path: Path, *allowed: str) -> None:
    """Before a file is written, so that a slip can't overwrite one of another kind."""
    if path.suffix.lower() not in allowed:
        raise InvalidInput(f"{path}: its name must end in {' or '.join(allowed)}")
