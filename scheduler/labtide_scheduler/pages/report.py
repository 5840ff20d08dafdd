"""A campaign as one file. Its facts come from the journal, so they are there whatever became of the LLM."""

import time

from labtide_scheduler.core.beliefs import Beliefs
from labtide_scheduler.core.dossier import Dossier
from labtide_scheduler.pages.layout import policy, render

_IN_A_NOTEBOOK = 10


def report(facts: Dossier, beliefs: Beliefs | None) -> str:
    return render("report", facts=facts, beliefs=beliefs, policy=policy(live=False), now=time.time())


def for_notebook(facts: Dossier, beliefs: Beliefs | None) -> str:
    return render("notebook", facts=facts, beliefs=beliefs, latest=facts.experiments[-_IN_A_NOTEBOOK:])
