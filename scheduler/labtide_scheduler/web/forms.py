"""Reads a form's fields and files."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from aiohttp import web
from multidict import MultiDictProxy

from labtide_campaign.attachments import check_attachment
from labtide_campaign.campaign import Campaign
from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import is_yaml
from labtide_campaign.sheets import result_rows
from labtide_campaign.space import finite
from labtide_campaign.table_keys import TABLES
from labtide_campaign.yaml_file import read_campaign_keys


class Form:
    def __init__(self, fields: MultiDictProxy[Any]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def all(self, name: str) -> list[str]:
        return [value for value in self._fields.getall(name, ()) if isinstance(value, str)]

    def group(self, prefix: str) -> dict[str, str]:
        """The fields `prefix.NAME` that aren't blank."""
        given = ((name.partition("."), value) for name, value in self._fields.items() if isinstance(value, str))
        return {name: value for (start, _, name), value in given if start == prefix and value.strip()}

    def results(self) -> dict[str, float]:
        return {name: finite(name, value) for name, value in self.group("result").items()}

    def table(self, columns: Mapping[str, Column]) -> tuple[list[dict[str, Any]], Sequence[int]]:
        with self._saved() as (_, files):
            if len(files) != 1:
                raise InvalidInput("choose one file")
            return result_rows(files[0], columns)

    def campaign(self) -> Campaign:
        """Its tables come from among the files that were sent with it, and never from this computer."""
        with self._saved() as (folder, files):
            documents = list(filter(is_yaml, files))
            if self["text"].strip():
                (path := folder / "campaign.yaml").write_text(self["text"], "utf-8", "replace")
                documents.append(path)
            if len(documents) != 1:
                raise InvalidInput("give one campaign: as a .yaml file, or as text")
            data = read_campaign_keys(documents[0])
            for key in TABLES:
                if isinstance(data.get(key), str):
                    data[key] = PureWindowsPath(data[key]).name
                    if data[key] not in [file.name for file in files]:
                        raise InvalidInput(f"{documents[0]}: {key}: choose {data[key][:200]!r} too, with the campaign")
            return Campaign.from_file(documents[0], data)

    @contextlib.contextmanager
    def _saved(self) -> Iterator[tuple[Path, list[Path]]]:
        with tempfile.TemporaryDirectory() as name:
            folder, paths = Path(name), []
            try:
                for file in self._fields.getall("files", ()):
                    if isinstance(file, web.FileField):
                        check_attachment(file.filename, 0)
                        with (path := folder / file.filename).open("wb") as copy:
                            shutil.copyfileobj(file.file, copy)
                        paths.append(path)
                yield folder, paths
            except InvalidInput as error:
                raise InvalidInput(str(error).replace(str(folder / "_")[:-1], "")) from None
