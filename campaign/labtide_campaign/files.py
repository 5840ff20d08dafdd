"""Reading and writing whole files."""

import os
from pathlib import Path

import charset_normalizer

from labtide_campaign.errors import InvalidInput


def read_text(path: Path) -> str:
    try:
        text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    if text is None:
        raise InvalidInput(f"{path}: it isn't text; save it as UTF-8")
    return str(text)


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
