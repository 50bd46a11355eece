"""Compares drafters that are resident, or raced, with fresh launches of each."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER


class CountedAnswer(NamedTuple):
    tokens: list[int]
    rounds: list[tuple[int, int]]  # how many tokens each drafted and had accepted, less the prefill


def fresh_options(options, drafting):
    return replace(options, drafting=drafting, max_k=drafting.k, residents=(), race=False)


def put_in_use(driver, drafting):
    """Returns once the source has taken the setting, for which it may not have restarted."""
    seen = len(driver.events)
    assert not driver.source.needs_restart(drafting), driver.story()
    driver.source.configure(drafting)
    driver.wait_for(lambda: any(isinstance(each, ev.Configured) for each in driver.events[seen:]))


def counted(request):
    tokens = [token for round_ in request.rounds for token in round_.kept_ids]
    return CountedAnswer(tokens, [(each.drafted, each.accepted) for each in request.rounds[1:]])


def answers_of(driver, prompts, tokens):
    return [counted(driver.ask(prompt, tokens)) for prompt in prompts]


def raced_answers(driver, prompts, tokens):
    """Races the prompts. Returns, for each drafter, the answers as it would have made them."""
    put_in_use(driver, NO_DRAFTER)
    requests = [driver.ask(prompt, tokens) for prompt in prompts]
    race = next(event for event in driver.events if isinstance(event, ev.RaceStarted))
    return {
        drafting: [_replayed(driver, request, index) for request in requests]
        for index, drafting in enumerate(race.drafters)
    }


def _replayed(driver, request, index):
    drafts = {
        event.position: event.drafts[index]
        for event in driver.events
        if isinstance(event, ev.RaceDrafts) and event.request == request.started.request
    }
    answer = CountedAnswer(counted(request).tokens, [])
    position = 1
    while position < len(answer.tokens):
        answer.rounds.append((drafts[position].drafted, drafts[position].accepted))
        position += drafts[position].accepted + 1
    return answer


def equal_rounds(answers, references):
    """Counts the rounds that are equal, and those that start where a reference's round does.

    A near-tie can turn a text, so each pair is compared only as far as its texts agree.
    """
    equal = compared = 0
    for answer, reference in zip(answers, references, strict=True):
        pairs = zip(answer.tokens, reference.tokens, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        ours, theirs = _by_position(answer), _by_position(reference)
        for position in ours.keys() & theirs.keys():
            accepted = max(ours[position][1], theirs[position][1])
            # A broken drafter agrees wherever the sound one is wrong too, so those say nothing.
            if accepted and position + accepted < shared:
                compared += 1
                equal += ours[position] == theirs[position]
    return equal, compared


def _by_position(answer):
    rounds, position = {}, 1
    for drafted, accepted in answer.rounds:
        rounds[position] = (drafted, accepted)
        position += accepted + 1
    return rounds


def without_last_rounds(answers):
    """A race cannot judge a draft past the answer's end, as vLLM does."""
    return [answer._replace(rounds=answer.rounds[:-1]) for answer in answers]
