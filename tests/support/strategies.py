"""Hypothesis strategies for event streams, orderly or not, and a way to compare sessions."""

from hypothesis import strategies as st

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt

texts = st.text(max_size=4)
ids = st.integers(1, 3)
times = st.floats(0, 30).map(lambda t: round(t, 3))


@st.composite
def rounds(draw, t=times):
    drafted = draw(st.integers(0, 5))
    unverified = draw(st.integers(0, drafted))
    accepted = draw(st.integers(0, drafted - unverified))
    return ev.Round(
        draw(t),
        draw(ids),
        draw(ids),
        drafted=drafted,
        accepted=accepted,
        unverified=unverified,
        cut=draw(st.sampled_from([0, 0, 0, accepted])),
        seconds=draw(st.none() | st.floats(0, 2)),
        draft_ids=tuple(draw(st.integers(0, 99)) for _ in range(drafted)),
        draft_text=tuple(draw(texts) for _ in range(drafted)),
        token_id=draw(st.integers(0, 99)),
        token_text=draw(texts),
        verify_seconds=draw(st.none() | st.floats(0, 2)),
        target_probs=tuple(draw(st.none() | st.floats(0, 1)) for _ in range(drafted)),
    )


events = st.one_of(
    rounds(),
    rounds(),
    st.builds(ev.LaunchStarted, times, ids, st.just("vllm"), texts),
    st.builds(ev.LaunchReady, times, ids),
    st.builds(ev.LaunchEnded, times, ids),
    st.builds(ev.Stage, times, texts),
    st.builds(ev.Configured, times, st.builds(Drafting, texts, st.none(), ids)),
    st.builds(ev.SegmentStarted, times, ids, ids),
    st.builds(ev.RequestStarted, times, ids, texts.map(Prompt.of)),
    st.builds(ev.RequestEnded, times, ids),
    st.builds(ev.Counts, times, ids, st.just(4), st.just(8), st.just(3), st.just((2, 1))),
    st.builds(ev.Trial, times, ids, ids, times),
    st.builds(ev.Notice, times, st.just("warning"), texts),
    st.builds(ev.Dropped, times, ids),
    st.builds(ev.Load, times, ids, ids),
    st.builds(ev.TimedDecodeStep, times, ids, times),
    st.builds(ev.RaceStarted, times, ids, st.tuples(st.builds(Drafting, texts, st.none(), ids))),
    st.builds(
        ev.RaceDrafts, times, ids, ids, st.tuples(st.builds(ev.ScoredDraft, st.just(3), ids))
    ),
)
streams = st.lists(events, max_size=50)


def state_of(session):
    """Everything that a screen or report can read, as plain data."""
    plain = ("t", "launches", "stage", "loading_since", "drafting", "last_round", "tokens")
    return {
        **{name: getattr(session, name) for name in (*plain, "rounds", "dropped", "loads")},
        "notices": list(session.notices),
        "current": session.current_segment and session.current_segment.id,
        "segments": [
            (s.started, s.tally, s.tokens, s.stream_speed, s.windows(), s.answers(), list(s.trials))
            for s in session.segments.values()
        ],
        "race": session.race and vars(session.race.total),
        "race drafts": [list(r.race_drafts) for r in session.requests.values()],
        "stretches": [list(s.stretches) for s in session.segments.values()],
        "requests": [
            (r.started, r.ended, list(r.rounds), r.tally, r.speed, r.tokens, r.segments)
            for r in session.requests.values()
        ],
    }
