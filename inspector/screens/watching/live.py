"""The session of a running engine, and the keys that command it."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs
from textual import events
from textual.binding import Binding
from textual.widget import Widget

from specview.engine.conductor import Conductor, Workload
from specview.inspector.screens.background import in_background
from specview.inspector.screens.watching.base import READING_HELP, SessionScreen
from specview.inspector.screens.watching.dialogs import Confirm, SamplingDialog
from specview.inspector.widgets.frame import Keys
from specview.inspector.widgets.prompt_box import PromptBox
from specview.inspector.widgets.status import address_of
from specview.sessions.errors import SpecviewError
from specview.sessions.findings import Finding
from specview.sessions.model.events import Event
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import MAX_K, Drafting, Sampling
from specview.sessions.whatif.settings import as_change_from

_NEED_OUR_ENGINE = {
    "method": "Another drafter takes a restart, and specview did not start this server. "
    "Press v to see what others would do.",
    "measure": "Measuring takes a restart, and specview did not start this server. "
    "Quit to get the command that measures it.",
    "experiment": "An experiment takes a restart, and specview did not start this server.",
}
_WRITING_ACTIONS = ("type", "new_chat", "stop", "sampling", "change_k")
_TYPING_KEYS = [
    Binding("enter", "", "Send"),
    Binding("escape", "", "Other keys"),
    Binding("up", "", "History"),
    Binding("ctrl+j", "", "New line"),
    Binding("f1", "", "Help"),
    Binding("ctrl+c", "", "Quit"),
]


class LiveScreen(SessionScreen):
    HELP = READING_HELP
    BEST_KEYS = ("open_token", "change_k(1)", "method", "measure", "where", "what_if", "next_chart")
    KEYS_OF_OTHER_SCREENS = {
        "slash,f,N": "Search works in a replay. Here, w lists the rejections.",
        "comma,g,G,less_than_sign,greater_than_sign": "A live run cannot go back, but its replay "
        "can. Here, the arrow keys open earlier rounds.",
    }
    BINDINGS = [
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
        self.box = PromptBox(prompt.text for prompt in conductor.plan.prompts[-100:])
        self.box.can_focus = not conductor.source.read_only
        self._may_change_k = bool(conductor.plan.changes)  # --at is consent already
        self._new_chat = False
        self._measuring = False
        self._awake = True
        self._times_itself = conductor.source.time_plain_steps()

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
        has_work = self.conductor.plan.prompts or not self.conductor.plan.options
        (self.tokens if has_work else self.box).focus()

    def on_unmount(self) -> None:
        self._stop_listening()

    def draw_status(self) -> None:
        conductor = self.conductor
        self.show_state(*self._state(), conductor.sampling.label if conductor.plan.options else "")
        if conductor.source.read_only:
            self.box.placeholder = "Read-only: specview sends no prompt, and never changes k"
            return
        verb = "Reply (ctrl+n starts a new chat)" if self._last_turn() else "Type a prompt"
        self.box.placeholder = verb if self.box.has_focus else "❯ Press enter to type a prompt"

    def starting(self) -> tuple[float, str]:
        first = "esc, then " if self.box.has_focus else ""
        return self.conductor.feed.now(), f"{first}s: cancel, l: log"

    def unmeasured(self) -> tuple[str, str]:
        drafting = self.session.drafting
        if self.conductor.plan.options is None:
            return "The speed-up is not measured.", "`specview sweep` measures it."
        if self.session.launch and self.session.launch.ended and not self._measuring:
            return "The engine is down.", "Press `r` to start it again, or `m` for another drafter."
        if drafting.k == 0:
            return "Nothing is drafted, so there is no speed-up.", "Press `m` to pick a drafter."
        if self._times_itself:
            return "The speed-up is not measured yet.", "A few rounds of an answer will tell."
        keys = "`esc` and then `b`" if self.box.has_focus else "`b`"
        how = f"Press {keys} to measure it."
        if self.opening:
            how = "Once it runs, `b` measures it."
        return "The speed-up is not measured.", how

    def bar_keys(self) -> tuple[Keys, Keys]:
        if self.focused is not self.box:
            keys, always = super().bar_keys()
            only_watches = self.counts_only or self.conductor.source.read_only
            idle = ("stop", "regenerate") if only_watches else ()
            return [key for key in keys if key[1].action not in idle], always
        typing = [(self.app.get_key_display(binding), binding) for binding in _TYPING_KEYS]
        return typing[:-2], typing[-2:]

    def offered_finding(self) -> Finding | None:
        here = (f for f in self.facts.findings if f.experiment and self._drafts_now(f.segment))
        return next(here, None) if self.conductor.plan.options else None

    def why_not(self, action: str) -> str:
        ours, capabilities = self.conductor.plan.options is not None, self.capabilities
        if action in _WRITING_ACTIONS and self.conductor.source.read_only:
            return "With --read-only, specview sends no prompt and never changes k."
        if action in _NEED_OUR_ENGINE and not ours:
            return _NEED_OUR_ENGINE[action]
        if action == "change_k" and not (ours or (capabilities and capabilities.live_k)):
            return "This server's k cannot change live. That takes vLLM with specview probe."
        if action in ("pause", "step"):
            # Until the engine has said what it can do, it is asked, and may refuse.
            can_step = capabilities.stepping if capabilities else ours
            if not can_step:
                return "A server cannot pause between rounds. A replay of this run can."
        return super().why_not(action)

    def on_prompt_box_sent(self, message: PromptBox.Sent) -> None:
        after, self._new_chat = self._last_turn(), False
        self._ask(lambda: self.conductor.say(message.text, after), interrupting=after)
        self.tokens.focus()

    def on_descendant_focus(self) -> None:
        self.draw_status()
        self.pacer.behind.add(self._draw_figures)  # the keys that they name depend on the focus
        self._frames.resume()

    def on_paste(self, event: events.Paste) -> None:
        """Wherever the focus is. Else a pasted prompt would be lost without a word."""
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
        asked, request = self.conductor.asked, self._own_request()
        if prompt := asked[request.id] if request else next(reversed(asked.values()), None):
            self._ask(lambda: self.conductor.submit(prompt), interrupting=request)
        elif self.session.launch and self.session.launch.ended:
            self._command(self.conductor.revive)
        else:
            self.explain("You have sent no prompt that could be asked again.")

    def action_stop(self) -> None:
        if self.conductor.busy or self.session.loading_since is not None:
            self._command(self.conductor.stop)
        else:
            self.explain("No answer of yours is running, so there is nothing to stop.")

    def action_pause(self) -> None:
        self._command(lambda: self.conductor.source.pause(not self.session.paused))

    def action_step(self) -> None:
        self._command(self.conductor.source.step)

    def action_change_k(self, step: int) -> None:
        drafting = self.conductor.drafting
        k = min(max((drafting.k or 0) + step, 0), MAX_K)
        if drafting.method == "none":
            self.explain("There is no drafter. Press m to pick one.")
        elif k == drafting.k:
            self.explain(f"k is {k} already, and goes from 0 to {MAX_K}.")
        else:
            self._change(structs.replace(drafting, k=k), always_ask=True)

    def action_method(self) -> None:
        from specview.inspector.screens.picker.drafters import DrafterPicker

        plan = self.conductor.plan
        assert plan.options
        model, engine = plan.options.model, plan.options.engine
        picker = DrafterPicker(model, engine, plan.choices, self.conductor.drafting)
        self.app.push_screen(picker, lambda picked: self._change(picked) if picked else None)

    def action_what_if(self) -> None:
        from specview.inspector.screens.whatif import WhatIfScreen

        def apply(wanted: Drafting | None) -> None:
            if wanted:
                change = as_change_from(self.conductor.drafting, wanted, self.session.launch)
                self._change(change, always_ask=True)

        path, live = self.conductor.feed.path, bool(self.check_action("change_k", ()))
        screen = WhatIfScreen(self.session, self.followed, str(path) if path else None, live=live)
        self.app.push_screen(screen, apply)

    def action_experiment(self) -> None:
        finding = self.offered_finding()
        if finding and finding.experiment:
            self._change(finding.experiment, always_ask=True)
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
        drafting = self.conductor.drafting
        if not drafting.k:
            self.explain("Nothing is being drafted. Press m or + first.")
            return
        workload = self.conductor.workload()
        notes = "".join(f"\n\n{note}" for note in workload.notes)
        question = (
            f"This stops the engine, times {drafting.label} and then no drafter on "
            f"{workload.name}, each in a clean launch, and starts the engine again."
            f"{notes}{self._cut_off()}"
        )
        measure = partial(self._measure, drafting, workload)
        self._confirm("Measure the speed-up", question, "measure", measure)

    def _offer_what_the_source_has(self) -> None:
        plan, capabilities = self.conductor.plan, self.capabilities
        waiting = "The answer starts once the engine is ready."
        self.tokens.placeholder = (
            f"{waiting if plan.prompts else 'Type a prompt below.'} "
            "Every draft token will show here, accepted or rejected."
            if (capabilities.draft_text if capabilities else plan.options)
            else "Prompts typed below are coloured from the stream alone."
        )
        if self.conductor.source.read_only:
            self.tokens.placeholder = "Other clients' answers show here, if the probe is in use."
        self.tokens.show_drafts(self.tokens.drafts)  # lays the text out again
        self.refresh_bindings()

    def _frame(self) -> None:
        self._awake = False  # before the pump, so that no event is slept through
        setting = self.session.drafting, self.session.paused
        launch, capabilities = self.session.launch, self.capabilities
        if self.conductor.pump() or self.session.loading_since is not None:
            self._awake = True
            if setting != (self.session.drafting, self.session.paused):
                self.draw_status()
            if launch is not self.session.launch:  # it may be that of a new source
                self.conductor.source.time_plain_steps()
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

    def _state(self) -> tuple[str, str]:
        session, launch = self.session, self.session.launch
        if self._measuring:
            return "◐ measuring", "yellow"
        if launch is None or session.loading_since is not None:
            return "◐ starting", "yellow"
        if launch.ended and not self.conductor.plan.options:
            return "✗ not attached: r tries again", "red"
        if launch.ended:
            return "✗ engine down: r restarts it", "red"
        if session.paused:
            return "❚❚ paused: space goes on, . steps", "yellow"
        if self.conductor.feed.recording_failed:
            return "✗ not recording", "red"
        if self.conductor.records_clients_text:
            return "● recording clients' text", "red"
        if not self.conductor.plan.options:
            return "● watching", "green"
        return "● generating" if session.requests.running else "● ready", "green"

    def _drafts_now(self, segment: int | None) -> bool:
        found = self.session.segments.get(segment or -1)
        return found is not None and found.drafting.label == self.session.drafting.label

    def _own_request(self) -> Request | None:
        followed = self.followed if self.followed in self.conductor.asked else None
        return None if followed is None else self.session.requests.get(followed)

    def _last_turn(self) -> Request | None:
        """The answer that a typed prompt replies to."""
        request, options = self._own_request(), self.conductor.plan.options
        alongside = request and not request.ended and options and options.concurrency > 1
        return None if self._new_chat or alongside else request

    def _ask(self, submit: Callable[[], int], interrupting: Request | None) -> None:
        def ask() -> None:
            if interrupting and not interrupting.ended:
                self.conductor.source.cancel(interrupting.id)
            self.conductor.revive()
            submit()

        self.notices.clear()
        self.tokens.select(None)
        self.pinned = False
        self._command(ask)

    def _change(self, drafting: Drafting, always_ask: bool = False) -> None:
        def change() -> None:
            self.notices.forget_errors()
            self._command(lambda: self.conductor.configure(drafting))

        def consent() -> None:
            self._may_change_k = True
            change()

        if not self._may_change_k and self.conductor.source.needs_consent(drafting):
            question = (
                f"k goes from {self.conductor.drafting.k} to {drafting.k} for every client of this "
                "server, which can slow their answers. It goes back when specview ends.\n\n"
                "Later changes will not ask."
            )
            self._confirm("Change k for every client", question, "change k", consent)
            return
        already_restarting = self.session.loading_since is not None
        restarts = not already_restarting and self.conductor.source.needs_restart(drafting)
        if restarts and (always_ask or self._cut_off()):
            question = f"{drafting.label} needs a restart. Our answers go on afterwards."
            self._confirm("Restart the engine", question + self._cut_off(), "restart", change)
        else:
            change()

    def _cut_off(self) -> str:
        address = address_of(self.session)
        return f"\n\nClients of {address} will be cut off meanwhile." if address else ""

    def _confirm(self, title: str, question: str, verb: str, then: Callable[[], None]) -> None:
        self.app.push_screen(Confirm(title, question, verb), lambda yes: then() if yes else None)

    def _measure(self, drafting: Drafting, workload: Workload) -> None:
        from specview.inspector.screens.measure import MeasureScreen

        conductor, plan = self.conductor, self.conductor.plan
        assert plan.options
        options = replace(plan.options, drafting=drafting, host=None, port=None)

        def resume(_: object) -> None:
            self._measuring = False
            self._command(lambda: conductor.relaunch(drafting))

        def begin(stopped: bool) -> None:
            if not stopped:  # its memory may not be free, so no other engine is started
                self._measuring = False
                self.draw_status()
                return
            prompts, sampling = workload.prompts, workload.sampling
            screen = MeasureScreen(options, prompts, sampling, None, conductor.feed)
            self.app.push_screen(screen, resume)

        def failed(error: SpecviewError) -> None:
            begin(stopped=False)
            self.show_error(error)

        if not self._measuring:
            self._measuring = True
            in_background(self, conductor.steering.release_engine, begin, failed)

    def _command(self, command: Callable[[], object]) -> None:
        if self._measuring:
            self.explain("The engine is stopping for the measurement.")
            return
        try:
            command()
        except SpecviewError as error:
            self.show_error(error)
