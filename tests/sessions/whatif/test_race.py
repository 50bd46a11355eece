"""A race's arithmetic, verdict and documents. Its made-up drafts go through the real scorer."""

import csv
import json
import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.race_winners import race_of_conversations, share_with_a_winner
from specview.engine.live.race_scorer import RaceScorer
from specview.inspector.cli.main import main
from specview.sessions.export.source import ExportSource
from specview.sessions.inputs import events_of, load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from specview.sessions.store.redact import without_secrets, without_text
from specview.sessions.store.writer import Recorder
from specview.sessions.whatif.race import race_ranking
from specview.sessions.whatif.raced import AnswerAsDrafted
from specview.sessions.whatif.settings import RacePlace
from specview.sessions.whatif.table import what_if

K = 4
DRAFTERS = (Drafting("eagle3", "a", K), Drafting("dflash", "b", K), Drafting("mtp", None, K))
WRONG = 999
GREEDY = Sampling()


def race_events(skills, lengths, seed=0, sampling=GREEDY, paused=(), external=False):
    """Each drafter guesses a token with the chance of its skill. No one drafts at `paused`."""
    chance = random.Random(seed)
    scorer = RaceScorer(lambda token: "MISS" if token == WRONG else f" w{token}")
    yield ev.LaunchStarted(0, 1, "vllm", "target", drafting=NO_DRAFTER)
    yield ev.LaunchReady(0, 1)
    yield ev.RaceStarted(0, 1, DRAFTERS[: len(skills)])
    yield ev.SegmentStarted(0, 1, 1, NO_DRAFTER, sampling)
    for request, length in enumerate(lengths, 1):
        answer = [chance.randrange(50) for _ in range(length + K)]
        yield ev.RequestStarted(0, request, Prompt.of("go"), prompt_ids=(1,), external=external)
        for position, token in enumerate(answer[:length], 1):
            round_ = ev.Round(0, request, 1, token_id=token, token_text=f" w{token}")
            yield round_
            yield from scorer.add_round(round_)
            ahead = answer[position : position + K]
            drafts = [[t if chance.random() < skill else WRONG for t in ahead] for skill in skills]
            if position not in paused:
                scorer.add_drafts(request, drafts)
        yield from scorer.end(0, request)
        yield ev.RequestEnded(0, request)


def figures(ranking):
    return [(row.drafting, row.per_round, row.figures.per_position) for row in ranking.rows]


def recorded(events, path):
    recorder = Recorder.create(path, "target", redact=False)
    recorder.write(list(events))
    recorder.close()
    return path


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 30), min_size=1, max_size=3), st.integers(0, 99), st.integers(1, K))
def test_the_running_totals_the_what_if_and_the_drawn_answer_all_agree(lengths, seed, k):
    session = Session(race_events([0.9, 0.6, 0.2], lengths, seed))
    ranking = race_ranking(session, k, intervals=False)
    assert figures(ranking) == figures(race_ranking(session, k))
    replayed = {row.drafting.method: row for row in what_if(session, ks=[k]).rows}
    for drafter, row in zip(ranking.order, ranking.rows, strict=True):
        assert replayed[row.drafting.method].per_round == row.per_round
        assert replayed[row.drafting.method].exact == row.exact
        rounds = accepted = 0
        for request in session.requests.values():
            drawn = AnswerAsDrafted(session.launch, RacePlace(session.race, drafter), k, request)
            drawn.catch_up(request)
            assert drawn.session.requests[request.id].text == request.text
            rounds += drawn.session.rounds
            accepted += drawn.session.requests[request.id].tally.accepted
        assert (sum(lengths) / rounds, accepted) == (row.per_round, row.figures.accepted)


def test_a_drafter_that_never_misses_gives_k_plus_one_tokens_a_round():
    session = Session(race_events([1, 0], [1 + 3 * 5]))
    perfect, hopeless = race_ranking(session).rows
    assert (perfect.figures.rounds, perfect.figures.mean_accepted_length) == (3, 5)
    assert (hopeless.figures.rounds, hopeless.per_round) == (15, 1)


def test_an_answer_that_is_drawn_as_it_comes_ends_as_one_drawn_afterwards():
    session, drawn = Session(), None
    for event in race_events([0.7], [40], paused=range(10, 20)):
        session.apply(event)
        if request := session.requests.get(1):
            place = RacePlace(session.race, 0)
            drawn = drawn or AnswerAsDrafted(session.launch, place, 3, request)
            drawn.catch_up(request, most_rounds=2)
    drawn.catch_up(request)
    afterwards = AnswerAsDrafted(session.launch, place, 3, request)
    afterwards.catch_up(request)
    assert list(drawn.session.requests[1].rounds) == list(afterwards.session.requests[1].rounds)
    assert drawn.session.requests[1].text == request.text
    assert session.race.total.tokens == 30


def test_a_clear_lead_is_decided_and_ends_with_a_sweep():
    ranking = race_ranking(Session(race_events([0.5, 0.8, 0.1], [80] * 6)))
    assert ranking.decided and ranking.headline[0].startswith("dflash drafts best")
    assert "--method dflash=b --method eagle3=a -k 2,4" in ranking.command("f")


@pytest.mark.parametrize("lengths", [[500], [500, 500], [20, 20, 20]])
def test_too_few_answers_or_tokens_are_undecided_however_wide_the_lead(lengths):
    ranking = race_ranking(Session(race_events([0.9, 0.1], lengths)))
    assert not ranking.decided and ranking.headline[0].startswith("Undecided")


def test_an_answer_that_is_given_again_adds_no_evidence():
    events = list(race_events([0.9, 0.1], [120]))
    session = Session(events)
    for request in range(2, 6):
        for event in events[4:]:
            session.apply(replace(event, request=request))
    assert session.race.answers == 5 and not race_ranking(session).decided


def test_equal_drafters_seldom_get_a_winner():
    sessions = (Session(race_events([0.6] * 3, [30] * 5, seed)) for seed in range(100))
    assert sum(race_ranking(session, intervals=False).decided for session in sessions) <= 5


def test_equal_drafters_seldom_get_a_winner_from_the_turns_of_a_few_conversations():
    assert share_with_a_winner(races=60, conversations=4, turns=10, tokens=12) <= 0.1


def test_the_turns_of_one_conversation_are_undecided_however_many():
    ranking = race_ranking(race_of_conversations(0, [0.8, 0.3], conversations=1, turns=12))
    assert ranking.headline[1] == "A choice takes 3 separate conversations, and it has 1."


def test_a_lead_in_every_conversation_is_decided():
    assert race_ranking(race_of_conversations(0, [0.8, 0.3], conversations=8, turns=4)).decided


def test_the_intervals_of_a_race_and_of_its_what_if_take_conversations_as_the_sample():
    def width(row):
        estimate = row.figures.position_estimates[0]
        return estimate.high - estimate.low

    turns = race_of_conversations(1, [0.6], conversations=3, turns=20)
    [raced] = race_ranking(turns).rows
    assert width(raced) > 0.3  # as 60 answers, it would be under 0.1
    assert width(what_if(turns, ks=[K]).rows[0]) == width(raced)


def test_a_narrower_block_and_a_sampled_answer_are_estimates():
    session = Session(race_events([0.9, 0.5], [30]))
    assert [row.exact for row in race_ranking(session).rows] == [True, True]
    assert [row.exact for row in race_ranking(session, 2).rows] == [True, False]
    sampled = Session(race_events([0.9, 0.5], [30], sampling=Sampling(temperature=1)))
    assert [row.exact for row in race_ranking(sampled).rows] == [False, False]


def test_the_what_if_ranks_only_over_answers_that_were_raced_whole():
    session = Session(race_events([0.8], [60, 150, 70], paused=[100]))
    table = what_if(session)
    assert list(table.sample.spans) == [1, 3]
    assert "Left out 1 answer that the race did not cover whole." in table.notes


def test_drafts_that_do_not_fit_the_race_are_ignored():
    session = Session(list(race_events([0.8, 0.5], [30]))[:-1])
    before = figures(race_ranking(session))
    draft = ev.ScoredDraft(K, 1)
    for request, position, count in ((1, 29, 2), (1, 31, 2), (1, 30, 1), (7, 1, 2)):
        session.apply(ev.RaceDrafts(0, request, position, (draft,) * count))
    assert figures(race_ranking(session)) == before


def test_a_seek_gives_the_race_as_it_stood(tmp_path):
    events = list(race_events([0.8, 0.5], [700, 700]))
    with closing(Player(recorded(events, tmp_path / "race.jsonl"))) as player:
        while player.index(1000):
            pass
        for step in (1400, 1100, 600):
            player.seek(step)
            drafts = [len(request.race_drafts) for request in player.session.requests.values()]
            assert step - K - 1 <= player.session.race.total.tokens <= step
            assert sum(drafts) + len(drafts) == player.session.race.total.tokens
            live = race_ranking(player.session, intervals=False)
            assert figures(live) == figures(race_ranking(player.session))


def test_a_redacted_race_keeps_its_figures_and_loses_its_drafts_text():
    events = list(events_of(example("race"), []))
    redacted = list(map(without_text, events))
    assert figures(race_ranking(Session(redacted))) == figures(race_ranking(Session(events)))
    drafts = [d for event in redacted if isinstance(event, ev.RaceDrafts) for d in event.drafts]
    assert drafts and not any(draft.wrong_text for draft in drafts)


def test_an_export_leaves_out_the_drafts_of_other_clients_answers(tmp_path):
    path = recorded(race_events([0.5], [30], external=True), tmp_path / "race.jsonl")
    assert "MISS" in str(list(load_file(path).session.requests[1].race_drafts))
    session = ExportSource(path, hide_clients=True).session
    assert session.race.total.tokens == 30
    assert "MISS" not in str(list(session.requests[1].race_drafts))


def test_a_secret_in_a_racing_drafters_address_is_hidden():
    drafter = Drafting("eagle3", "https://me:hunter2@hub.example/drafter", K)
    assert "hunter2" not in str(without_secrets(ev.RaceStarted(0, 1, (drafter,))))


def test_the_reports_json_has_a_what_ifs_row_for_each_drafter(capsys):
    assert main(["report", str(example("race")), "--json"]) == 0
    race = json.loads(capsys.readouterr().out)["race"]
    assert main(["whatif", str(example("race")), "-k", "4", "--json"]) == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert {row["method"] for row in race} == {"eagle3", "mtp", "dflash", "dspark", "ngram"}
    assert race[:4] == settings[:4]


@pytest.mark.parametrize("command", ["report", "whatif"])
def test_a_race_without_text_is_still_ranked(command, tmp_path, capsys):
    events = map(without_text, race_events([0.5, 0.8], [80] * 6))
    assert main([command, str(recorded(events, tmp_path / "race.jsonl"))]) == 0
    printed = capsys.readouterr().out
    assert "dflash drafts best" in printed and "specview sweep target --method dflash=b" in printed


@pytest.mark.parametrize("ending", ["html", "md", "svg", "json", "cast"])
def test_an_export_shows_the_race(ending, tmp_path):
    out = tmp_path / f"race.{ending}"
    assert main(["export", str(example("race")), "-o", str(out)]) == 0
    leader = race_ranking(load_file(example("race")).session).rows[0]
    figure = str(leader.per_round) if ending == "json" else f"{leader.per_round:.2f}"
    assert figure in out.read_text()


@pytest.mark.parametrize("redacted", [False, True])
def test_the_csv_has_each_drafters_rounds_apart_from_those_that_ran(redacted, tmp_path):
    events = list(race_events([0.8, 0.4], [40, 30], paused=range(10, 15)))
    path = recorded(map(without_text, events) if redacted else events, tmp_path / "race.jsonl")
    out = tmp_path / "race.csv"
    assert main(["export", str(path), "-o", str(out)]) == 0
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["method"] for row in rows if row["raced"] == "0"] == ["none"] * 70
    for ranked in race_ranking(Session(events)).rows:
        rounds = [row for row in rows if row["method"] == ranked.drafting.method]
        assert {(row["raced"], row["k"]) for row in rounds} == {("1", str(K))}
        assert len(rounds) == ranked.figures.all_rounds
        assert sum(int(row["accepted"]) for row in rounds) == ranked.figures.accepted
    assert ("MISS" in out.read_text()) != redacted
