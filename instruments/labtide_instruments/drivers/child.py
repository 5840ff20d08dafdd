"""A program that the command driver has started, or that an earlier controller left running."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from labtide_instruments.drivers.shared import ticks
from labtide_instruments.instrument import Fault

_OUT = "stdout.txt"


@dataclass
class Child:
    """A program whose streams are files, so that it never blocks on a pipe, and can outlive the controller."""

    files: Path
    process: psutil.Process | None
    popen: "subprocess.Popen[bytes] | None" = None
    """Only the controller that started it can learn its exit code."""

    @classmethod
    def start(cls, command: Sequence[str], folder: Path, given: object) -> Self:
        files = Path(tempfile.mkdtemp(prefix="labtide-command-"))
        (files / "in").write_text(json.dumps(given) + "\n")
        apart: dict[str, Any] = {"start_new_session": True}  # from Ctrl-C, which lets a running experiment finish
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        try:
            with (files / "in").open() as stdin, (files / _OUT).open("w") as out, (files / "err").open("w") as err:
                popen = subprocess.Popen(command, cwd=folder, stdin=stdin, stdout=out, stderr=err, **apart)
        except OSError as error:
            shutil.rmtree(files, ignore_errors=True)
            raise Fault(f"{command[0]} can't be started: {error.strerror}") from None
        return cls(files, psutil.Process(popen.pid), popen)

    @classmethod
    def find(cls, files: str, pid: int, born: float) -> Self:
        with contextlib.suppress(psutil.Error):
            if abs((process := psutil.Process(pid)).create_time() - born) < 2:  # it shifts as the clock is corrected
                return cls(Path(files), process)
        return cls(Path(files), None)

    @property
    def identity(self) -> dict[str, Any]:
        assert self.process
        return {"files": str(self.files), "pid": self.process.pid, "born": self.process.create_time()}

    @property
    def output(self) -> Path:
        return self.files / _OUT

    def running(self) -> bool:
        return self.popen.poll() is None if self.popen else self.process is not None and _alive(self.process)

    def last_words(self) -> str:
        with (self.files / "err").open("rb") as file:
            file.seek(max((self.files / "err").stat().st_size - 400, 0))
            return "\n".join(file.read(400).decode(errors="replace").strip().splitlines())

    def failure(self) -> Fault | None:
        if not (self.popen and (code := self.popen.poll())):
            return None
        return Fault(f"the program ended with code {code}: {' '.join(self.last_words().split())}".removesuffix(": "))

    async def stop(self, grace: float) -> None:
        """Ends it and whatever it started."""
        if self.process is None or not self.running():
            return
        family = [self.process]
        with contextlib.suppress(psutil.Error):
            family += self.process.children(recursive=True)
        for end, seconds in ((psutil.Process.terminate, grace), (psutil.Process.kill, 10)):
            for process in family:
                with contextlib.suppress(psutil.Error):
                    end(process)
            async for _ in ticks(seconds):
                if not any(map(_alive, family)) and not self.running():
                    return
        raise Fault(f"the program, process {self.process.pid}, can't be stopped")

    async def dispose(self, grace: float) -> None:
        await self.stop(grace)
        shutil.rmtree(self.files, ignore_errors=True)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
