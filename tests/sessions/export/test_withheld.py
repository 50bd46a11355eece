"""Text is withheld from a session that was folded with it, so these look for any that is left."""

from collections import deque

import msgspec
from hypothesis import given
from msgspec.structs import replace

from specview.sessions.export.withheld import with_text_withheld
from specview.sessions.model import events as ev
from specview.sessions.model.history import History
from specview.sessions.model.request import Request, Requests
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt, Setting
from specview.sessions.store.redact import without_text
from tests.sessions.export.test_redaction import private_run
from tests.support.strategies import state_of, streams

WORD = "xyzzy"


def run_with_text_in_every_event():
    events = list(private_run(WORD, 987650))
    first_segment, last_round = events[1], events[-4]
    refused = ev.TrialLatency(refusal=WORD)
    return [
        *events,
        replace(first_segment, t=7, segment=3),  # the same setting, which makes a pool
        ev.Trial(7, 3, 10, 1.0, waits=refused),
        ev.RaceStarted(7, 1, (Drafting("ngram", None, 2),)),
        ev.RequestStarted(7, 3, Prompt.of(WORD), id=WORD),  # it never ends
        replace(last_round, t=8, request=3, segment=3),
        ev.Recounted(8, 3, (replace(last_round, t=8, request=3, segment=3, accepted=2),)),
        ev.RaceDrafts(8, 3, 1, (ev.ScoredDraft(2, 1, wrong_text=(WORD,)),)),
        ev.SettingFailed(9, Setting(), "It failed.", detail=WORD),
        ev.LogLine(9, WORD),
    ]


def places_of_word(value, place, seen):
    """Follows every attribute, so that one which Session gains later is searched too."""
    if isinstance(value, str):
        return [place] if WORD in value else []
    if id(value) in seen or type(value).__name__ in ("Spool", "RequestStarts"):  # raw storage
        return []
    seen[id(value)] = value
    if isinstance(value, Requests):
        parts = {"ended or not": list(value.values()), "running": value.running}
    elif isinstance(value, Request):
        parts = vars(value) | {"started": value.started}
    elif isinstance(value, msgspec.Struct):
        parts = msgspec.structs.asdict(value)
    elif isinstance(value, dict):
        parts = dict(enumerate(value.items()))
    elif isinstance(value, History | list | tuple | set | deque):
        parts = dict(enumerate(value))
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        parts = {name: getattr(value, name) for name in names}
    return [
        found
        for name, part in parts.items()
        for found in places_of_word(part, f"{place}.{name}", seen)
    ]


def test_no_part_of_the_session_has_text_left():
    whole = Session(run_with_text_in_every_event())
    assert places_of_word(with_text_withheld(whole, whole.requests), "session", {}) == []
    places = " ".join(places_of_word(whole, "session", {}))
    for part in ("notices", "output_checks", "failures", "log", "trials", "superseded", "_drafts"):
        assert part in places


@given(streams)
def test_it_reads_as_a_session_that_never_had_the_text(events):
    whole = Session(events)
    before = state_of(whole)
    bare = with_text_withheld(whole, whole.requests)
    assert state_of(bare) == state_of(Session(map(without_text, events)))
    assert state_of(whole) == before
