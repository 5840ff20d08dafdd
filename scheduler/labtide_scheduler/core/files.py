"""Files that instruments attach to experiments."""

from labtide_campaign.attachments import MAX_FILES, Attachment
from labtide_campaign.errors import InvalidInput
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab


def attach(lab: Lab, run: str, file: Attachment, content: bytes, now: float) -> list[ev.Event]:
    """A resend changes nothing. Like a report, a file is kept even if this lab doesn't know its run."""
    known = run in lab.runs
    if (known and file.experiment not in lab.runs[run].experiments) or (not known and len(file.experiment) > 100):
        raise InvalidInput(f"run {run} has no experiment {file.experiment[:100]!r}")
    if file in (present := lab.files.get(file.experiment, ())):
        return []
    if len(present) >= MAX_FILES:
        raise InvalidInput(f"experiment {file.experiment} has {MAX_FILES} files already, which is the limit")
    return [ev.Attached(at=now, run=run, file=file, content=content)]
