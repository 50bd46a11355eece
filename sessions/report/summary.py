"""A session's figures as plain data. Rates are fractions, and what is not known is None."""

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

_STARTS_UNSEEN = ("attach", "metrics")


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
            *_comparisons(session),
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
    """`segment` and `launch` are the newest of the setting's."""
    health = health_of(traffic, findings)
    return figures_of(session, traffic.whole).as_json() | {
        "segments": list(traffic.segments),
        "health": health and health.verdict,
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
    token_ids = [token_id for round_ in rounds for token_id in round_.kept_ids]
    return {
        "request": request.id,
        "id": request.outline.id or None,
        "kind": request.kind,
        "turn": request.turn,
        "prompt": request.prompt.text if request.prompt.messages else None,
        "category": request.prompt.category,
        "text": text if text or token_ids or not rounds else None,
        "token_ids": token_ids if token_ids or not rounds else None,
        "tokens": request.tokens,
        "segments": list(request.segments),
        "ended": request.ended.reason if request.ended else None,
    }


def _comparisons(session: Session) -> list[dict[str, Any]]:
    rows = [row for contest in contests(session) for row in contest.rows]
    return [
        {
            **row.comparison.setting.as_json(),
            **row.comparison.as_json(),
            "unfit": list(row.unfit),
            "against": "baseline",
            "losses": losses_json(row),
        }
        for row in rows
        if row.comparison
    ]


def _between_rounds(speedup: Speedup) -> dict[str, Any]:
    return {
        **speedup.setting.as_json(),
        **dict.fromkeys(COMPARISON_KEYS),
        "speedup": speedup.value,
        "interval": speedup.interval and list(speedup.interval),
        "verdict": speedup.verdict,
        "unfit": [],
        "against": "plain_steps",
        "losses": None,
    }
