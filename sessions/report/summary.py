"""A session's figures as plain data. Rates are fractions, and what is not known is None."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from specview.sessions.acceptance.figures import figures_of
from specview.sessions.findings import Finding, find
from specview.sessions.findings.health import health_of
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.speed.decision import decisions_json
from specview.sessions.speed.difference import COMPARISON_KEYS
from specview.sessions.speed.experiments import losses_json
from specview.sessions.speed.results import contests
from specview.sessions.speed.speedups import Speedup, between_rounds
from specview.sessions.whatif.race import race_ranking

_STARTS_UNSEEN = ("attach", "metrics")  # these sources cannot tell how often a server started


def summary(session: Session) -> dict[str, Any]:
    launches = session.launches.values()
    starts = [launch for launch in launches if launch.started.engine not in _STARTS_UNSEEN]
    findings = find(session)
    race = race_ranking(session)
    return {
        "launches": None if launches and not starts else len(starts),
        "engines": [_launch(launch) for launch in launches],
        "settings": [_setting(session, traffic, findings) for traffic in session.traffic],
        "segments": [
            figures_of(session, segment).as_json() for segment in session.segments.values()
        ],
        "requests": [_request(request) for request in session.requests.values()],
        "decisions": decisions_json(session),
        "speedups": [
            *_against_baselines(session),
            *map(_between_rounds, between_rounds(session)),
        ],
        "race": [row.as_json() for row in race.rows] if race else [],
        "findings": msgspec.to_builtins(findings),
        "problems": [
            {"level": notice.level, "message": notice.message, "next_step": notice.next_step}
            for notice in session.notices
            if notice.level != "info"
        ],
        "dropped": session.dropped,
    }


def _setting(session: Session, traffic: SettingTraffic, findings: list[Finding]) -> dict[str, Any]:
    """A setting's pooled figures. Their `segment` and `launch` are its newest."""
    health = health_of(traffic, findings)
    return figures_of(session, traffic.whole).as_json() | {
        "segments": list(traffic.segments),
        "health": health.verdict if health else None,
    }


def _launch(launch: Launch) -> dict[str, Any]:
    started, ready = launch.started, launch.ready
    return {
        "launch": started.launch,
        "engine": started.engine,
        "kind": started.kind,
        "model": started.model or None,
        "command": list(started.command),
        "env": started.env,
        "versions": ready.versions if ready else {},
        "devices": list(ready.devices) if ready else [],
        "ended": launch.ended.reason if launch.ended else None,
    }


def _request(request: Request) -> dict[str, Any]:
    rounds = list(request.rounds)
    text = "".join(round_.kept_text for round_ in rounds)
    token_ids = list(chain.from_iterable(round_.kept_ids for round_ in rounds))
    # An answer with no rounds is known to be empty. One with rounds may have been redacted.
    ids_are_known = bool(token_ids) or not rounds
    text_is_known = bool(text) or ids_are_known
    return {
        "request": request.id,
        "id": request.outline.id or None,
        "kind": request.kind,
        "turn": request.turn,
        "prompt": request.prompt.text if request.prompt.messages else None,
        "category": request.prompt.category,
        "text": text if text_is_known else None,
        "token_ids": token_ids if ids_are_known else None,
        "tokens": request.tokens,
        "segments": list(request.segments),
        "ended": request.ended.reason if request.ended else None,
    }


def _against_baselines(session: Session) -> Iterator[dict[str, Any]]:
    for contest in contests(session):
        for row in contest.rows:
            if row.comparison:
                yield {
                    **row.comparison.setting.as_json(),
                    **row.comparison.as_json(),
                    "unfit": list(row.unfit),
                    "against": "baseline",
                    "losses": losses_json(row),
                }


def _between_rounds(speedup: Speedup) -> dict[str, Any]:
    return {
        **speedup.setting.as_json(),
        **dict.fromkeys(COMPARISON_KEYS),
        "speedup": speedup.value,
        "interval": list(speedup.interval) if speedup.interval else None,
        "verdict": speedup.verdict,
        "unfit": [],
        "against": "plain_steps",
        "losses": None,
    }
