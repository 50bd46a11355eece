"""The session of a running engine, and the keys that command it."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import structs
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widget import Widget

from specview.engine.backends import VLLM
from specview.engine.conductor import Conductor
from specview.inspector.screens.watching.base import READING_HELP, SessionScreen
from specview.inspector.screens.watching.commands import EngineCommands
from specview.inspector.screens.watching.dialogs import SamplingDialog
from specview.inspector.screens.watching.live_words import answer_placeholder, engine_state
from specview.inspector.widgets.frame import Keys
from specview.inspector.widgets.prompt_box import PromptBox
from specview.sessions.model.events import Event
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting, Sampling

if TYPE_CHECKING:
    from specview.sessions.findings import Finding

_NEED_OUR_ENGINE = {
    "method": "Another drafter takes a restart, and specview did not start this server. "
    "Press v to see what others would do.",
    "measure": "Measuring takes a restart, and specview did not start this server. "
    "Quit to get the command that measures it.",
    "experiment": "An experiment takes a restart, and specview did not start this server.",
}
_WRITING_ACTIONS = ("type", "new_chat", "stop", "sampling", "change_k")
_FOR_ANSWERS = ("stop", "regenerate")
_PROMPTS_IN_HISTORY = 100
_TYPING_KEYS = [
    Binding("enter", "", "Send"),
    Binding("escape", "", "Other keys"),
    Binding("up", "", "History"),
    Binding("ctrl+j", "", "New line"),
    Binding("f1", "", "Help"),
    Binding("ctrl+c", "", "Quit"),
]


class LiveScreen(SessionScreen):
    """Shows a running engine's session. What its keys do to the engine is in `commands.py`."""

    HELP = READING_HELP
    BEST_KEYS = (
        "resume_race",
        "open_token",
        "change_k(1)",
        "method",
        "measure",
        "where",
        "what_if",
        "next_chart",
    )
    BEST_RACE_KEYS = ("next_drafter(1)", "use_drafter", "change_k(1)", "type", "open_token")
    KEYS_OF_OTHER_SCREENS = {
        "slash,f,N": "Search works in a replay. Here, w lists the rejections.",
        "comma,g,G,less_than_sign,greater_than_sign": "A live run cannot go back, but its replay "
        "can. Here, the arrow keys open earlier rounds.",
    }
    BINDINGS = [
        Binding("enter", "use_drafter", "Use it", tooltip="Draft with the picked drafter"),
        Binding("R", "resume_race", "Race", tooltip="Use no drafter, so that the race goes on"),
        Binding(
            "enter,i",
            "type",
            "Prompt",
            key_display="enter",
            tooltip="Type one; esc comes back to these keys",
        ),
        Binding(
            "plus,equals_sign", "change_k(1)", "k", key_display="+-", tooltip="Draft one token more"
        ),
        Binding("minus", "change_k(-1)", "k down", show=False, tooltip="Draft one token fewer"),
        Binding(
            "m", "method", "Method", tooltip="Another method, drafter or k; the answer goes on"
        ),
        Binding("b", "measure", "Speed-up", tooltip="Measure this setting against no drafter"),
        Binding("s", "stop", "Stop", tooltip="The answers, or the engine's start"),
        Binding("r", "regenerate", "Regenerate", tooltip="Also revives a dead engine"),
        Binding("n,ctrl+n", "new_chat", "New chat", show=False),
        Binding(
            "o", "sampling", "Sampling", show=False, tooltip="Temperature, top-p, seed, length"
        ),
        Binding("space", "pause", "Pause"),
        Binding("full_stop", "step", "One round", show=False, tooltip="Pauses after it"),
        Binding(
            "x", "experiment", "Experiment", show=False, tooltip="The one that a finding offers"
        ),
    ]

    def __init__(self, conductor: Conductor, duration: float | None = None) -> None:
        super().__init__()
        self._duration = duration
        self.conductor = conductor
        self.box = PromptBox(
            prompt.text for prompt in conductor.plan.prompts[-_PROMPTS_IN_HISTORY:]
        )
        self.box.can_focus = not conductor.source.read_only
        self._commands = EngineCommands(self, conductor)
        self._new_chat = False
        self._awake = True  # False while the frame timer may be paused
        # Whether the engine times decode steps between its rounds, which gives a speed-up live.
        self._times_itself = conductor.source.time_decode_steps()

    def compose(self) -> ComposeResult:
        self.conductor.pump()  # so that the first frame already has the layout of a start
        return super().compose()

    @property
    def session(self) -> Session:
        return self.conductor.session

    def controls(self) -> Widget:
        return self.box

    def on_mount(self) -> None:
        loop = asyncio.get_running_loop()
        self.start_frames(self._frame)

        def wake(_: Sequence[Event]) -> None:
            if not self._awake:
                self._awake = True
                with contextlib.suppress(RuntimeError):  # the app has just ended
                    loop.call_soon_threadsafe(self._frames.resume)

        if self._duration is not None and math.isfinite(self._duration):
            self.set_timer(self._duration, self.app.exit)
        self._stop_listening = self.conductor.feed.listen(wake)
        self._offer_what_the_source_has()
        plan = self.conductor.plan
        is_attached = plan.options is None
        self.set_focus(self.tokens if plan.prompts or is_attached else self.box)

    def on_unmount(self) -> None:
        self._stop_listening()

    def draw_status(self) -> None:
        conductor = self.conductor
        state, ink = engine_state(conductor, self._commands.measuring)
        self.show_state(state, ink, conductor.sampling.label if conductor.plan.options else "")
        if conductor.source.read_only:
            self.box.placeholder = "Read-only: specview sends no prompt, and never changes k"
        elif not self.box.has_focus:
            key = "i" if self.session.is_racing else "enter"
            self.box.placeholder = f"❯ Press {key} to type a prompt"
        elif self._last_turn():
            self.box.placeholder = "Reply (ctrl+n starts a new chat)"
        else:
            self.box.placeholder = "Type a prompt"

    def starting(self) -> tuple[float, str]:
        first = "esc, then " if self.box.has_focus else ""
        return self.conductor.feed.now(), f"{first}s: cancel, l: log"

    def about_to_race(self) -> str:
        options = self.conductor.plan.options
        if options and options.race and self.opening and self.session.drafting.k == 0:
            return f"race of {len(options.residents)}"
        return ""

    def unmeasured(self) -> tuple[str, str]:
        drafting = self.session.drafting
        if self.conductor.plan.options is None:
            return "The speed-up is not measured.", "`specview sweep` measures it."
        if self.session.launch and self.session.launch.ended and not self._commands.measuring:
            return "The engine is down.", "Press `r` to start it again, or `m` for another drafter."
        if self.session.is_racing:
            return "", "`↑` `↓` pick a drafter, `enter` puts it in use, and `b` times it."
        if self.about_to_race():
            return "The race begins once its drafters are loaded.", "All draft the same answers."
        if drafting.k == 0:
            return "Nothing is drafted, so there is no speed-up.", "Press `m` to pick a drafter."
        if self._times_itself:
            return "The speed-up is not measured yet.", "A few rounds of an answer will tell."
        if self.opening:
            how = "Once it runs, `b` measures it."
        elif self.box.has_focus:
            how = "Press `esc` and then `b` to measure it."
        else:
            how = "Press `b` to measure it."
        return "The speed-up is not measured.", how

    def bar_keys(self) -> tuple[Keys, Keys]:
        if self.focused is self.box:
            typing = [(self.app.get_key_display(binding), binding) for binding in _TYPING_KEYS]
            return typing[:-2], typing[-2:]  # help and quit always show
        keys, always = super().bar_keys()
        if self.race.ranking:
            keys = _during_a_race(keys)
        if self.counts_only or self.conductor.source.read_only:
            keys = [(key, binding) for key, binding in keys if binding.action not in _FOR_ANSWERS]
        return keys, always

    def offered_finding(self) -> Finding | None:
        if self.conductor.plan.options is None:
            return None
        for finding in self.facts.findings:
            if finding.experiment and self._drafts_now(finding.segment):
                return finding
        return None

    def why_not(self, action: str) -> str:
        is_our_engine = self.conductor.plan.options is not None
        capabilities = self.capabilities
        if action in _WRITING_ACTIONS and self.conductor.source.read_only:
            return "With --read-only, specview sends no prompt and never changes k."
        if action in _NEED_OUR_ENGINE and not is_our_engine:
            return _NEED_OUR_ENGINE[action]
        if action == "change_k" and not (is_our_engine or (capabilities and capabilities.live_k)):
            return "This server's k cannot change live. That takes vLLM with specview probe."
        if action in ("pause", "step"):
            # Until the engine has said what it can do, it is asked, and may refuse.
            can_step = capabilities.stepping if capabilities else is_our_engine
            if not can_step:
                return "A server cannot pause between rounds. A replay of this run can."
        return super().why_not(action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "resume_race":
            options = self.conductor.plan.options
            return bool(options and options.race and self.session.race and not self.race.ranking)
        return super().check_action(action, parameters)

    def action_use_drafter(self) -> None:
        if drafting := self.race.drafting:
            self._commands.change_drafting(drafting)

    def action_resume_race(self) -> None:
        self._commands.change_drafting(NO_DRAFTER, confirm_restart=True)

    def on_prompt_box_sent(self, message: PromptBox.Sent) -> None:
        after = self._last_turn()
        self._new_chat = False
        self._ask(lambda: self.conductor.say(message.text, after), interrupting=after)
        self.tokens.focus()

    def on_descendant_focus(self) -> None:
        self.draw_status()
        self.pacer.behind.add(self._draw_figures)  # the keys that they name depend on the focus
        self._frames.resume()

    def on_paste(self, event: events.Paste) -> None:
        """Sends a paste to the prompt box wherever the focus is, so that it is never lost."""
        if reason := self.why_not("type"):
            self.explain(reason)
        elif not self.box.has_focus:
            self.set_focus(self.box)
            self.box.post_message(events.Paste(event.text).stop())

    def action_type(self) -> None:
        self.box.focus()

    def action_new_chat(self) -> None:
        self._new_chat = True
        self.box.focus()
        self.draw_status()

    def action_regenerate(self) -> None:
        asked = self.conductor.asked
        request = self._own_request()
        latest = next(reversed(asked.values()), None)
        prompt = asked[request.id] if request else latest
        if prompt:
            self._ask(lambda: self.conductor.submit(prompt), interrupting=request)
        elif self.session.launch and self.session.launch.ended:
            self._commands.run(self.conductor.revive)
        else:
            self.explain("You have sent no prompt that could be asked again.")

    def action_stop(self) -> None:
        if self.conductor.busy or self.session.loading_since is not None:
            self._commands.run(self.conductor.stop)
        else:
            self.explain("No answer of yours is running, so there is nothing to stop.")

    def action_pause(self) -> None:
        self._commands.run(lambda: self.conductor.source.pause(not self.session.paused))

    def action_step(self) -> None:
        self._commands.run(self.conductor.source.step)

    def action_change_k(self, step: int) -> None:
        if ranking := self.race.ranking:
            if 1 <= ranking.k + step <= ranking.race.k:
                self.rank_race_at(ranking.k + step)
            else:
                self.explain(f"The race has k from 1 to {ranking.race.k}, the k of its launch.")
            return
        drafting = self.conductor.drafting
        k = min(max((drafting.k or 0) + step, 0), MAX_K)
        if drafting.method == "none":
            self.explain("There is no drafter. Press m to pick one.")
        elif k == drafting.k:
            self.explain(f"k is {k} already, and goes from 0 to {MAX_K}.")
        else:
            self._commands.change_drafting(structs.replace(drafting, k=k), confirm_restart=True)

    def action_method(self) -> None:
        from specview.inspector.screens.picker.drafters import DrafterPicker

        def apply(picked: Drafting | None) -> None:
            if picked:
                self._commands.change_drafting(picked)

        plan = self.conductor.plan
        assert plan.options
        needs_restart = None
        if plan.options.engine == VLLM.name and self.session.loading_since is None:
            needs_restart = self.conductor.source.needs_restart
        picker = DrafterPicker(
            plan.options.model,
            plan.options.engine,
            plan.choices,
            self.conductor.drafting,
            needs_restart,
        )
        self.app.push_screen(picker, apply)

    def action_what_if(self) -> None:
        from specview.inspector.screens.whatif import WhatIfScreen
        from specview.sessions.whatif.settings import reusing_options_of

        def apply(wanted: Drafting | None) -> None:
            if wanted:
                change = reusing_options_of(self.conductor.drafting, wanted, self.session.launch)
                self._commands.change_drafting(change, confirm_restart=True)

        path = self.conductor.feed.path
        live = not self.why_not("change_k")
        screen = WhatIfScreen(self.session, self.followed, str(path) if path else None, live=live)
        self.app.push_screen(screen, apply)

    def action_experiment(self) -> None:
        finding = self.offered_finding()
        if finding and finding.experiment:
            self._commands.change_drafting(finding.experiment, confirm_restart=True)
        else:
            self.explain("No finding has an experiment to offer now.")

    def action_sampling(self) -> None:
        def apply(chosen: tuple[Sampling, int | None] | None) -> None:
            if chosen:
                self.conductor.sampling, self.conductor.max_tokens = chosen
                self.draw_status()

        dialog = SamplingDialog(self.conductor.sampling, self.conductor.max_tokens)
        self.app.push_screen(dialog, apply)

    def action_measure(self) -> None:
        drafting = self.race.drafting or self.conductor.drafting
        if not drafting.k:
            self.explain("Nothing is being drafted. Press m or + first.")
            return
        self._commands.offer_measurement(drafting)

    def _offer_what_the_source_has(self) -> None:
        self.tokens.placeholder = answer_placeholder(self.conductor, self.capabilities)
        self.tokens.show_drafts(self.tokens.drafts)  # lays the text out again
        self.refresh_bindings()

    def _frame(self) -> None:
        """Takes in new events and draws them. With none, and no job left, it stops the timer."""
        self._awake = False  # before the pump, so that no event is slept through
        setting = self.session.drafting, self.session.paused
        launch, capabilities = self.session.launch, self.capabilities
        if self.conductor.pump() or self.session.loading_since is not None:
            self._awake = True
            if setting != (self.session.drafting, self.session.paused):
                self.draw_status()
            if launch is not self.session.launch:  # it may be that of a new source
                self.conductor.source.time_decode_steps()
            if capabilities != self.capabilities:
                self._offer_what_the_source_has()
            if self.is_current:
                self.draw()
        elif self.pacer.behind:
            self.pacer.run_one()
        else:
            self._frames.pause()

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.draw, True)

    def _drafts_now(self, segment_id: int | None) -> bool:
        """Whether that segment's method and k are the ones in use."""
        if segment_id is None:
            return False
        segment = self.session.segments.get(segment_id)
        return segment is not None and segment.drafting.label == self.session.drafting.label

    def _own_request(self) -> Request | None:
        """Returns the followed request, unless it is another client's."""
        if self.followed is None or self.followed not in self.conductor.asked:
            return None
        return self.session.requests.get(self.followed)

    def _last_turn(self) -> Request | None:
        """Returns the answer that a typed prompt replies to, or None if it starts a new chat."""
        request = self._own_request()
        if request is None or self._new_chat:
            return None
        options = self.conductor.plan.options
        if not request.ended and options and options.concurrency > 1:
            return None  # the new prompt runs alongside it
        return request

    def _ask(self, submit: Callable[[], int], interrupting: Request | None) -> None:
        def ask() -> None:
            if interrupting and not interrupting.ended:
                self.conductor.source.cancel(interrupting.id)
            self.conductor.revive()
            submit()

        self.notices.clear()
        self.tokens.select(None)
        self.pinned = False
        self._commands.run(ask)


def _during_a_race(keys: Keys) -> Keys:
    """In a race, enter puts a drafter in use, so i types a prompt. And + and - do what k does."""
    shown = []
    for key, binding in keys:
        if binding.action == "type":
            shown.append(("i", binding))
        elif binding.action != "lower_race_k":
            shown.append((key, binding))
    return shown
