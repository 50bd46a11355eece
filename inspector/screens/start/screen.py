"""The start screen. It exits the app with the arguments of the chosen command."""

from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import OptionList, Static

from specview.engine.backends import BACKENDS, default_backend
from specview.engine.builtin.defaults import DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.engine.machine import hub
from specview.inspector.screens.background import in_background
from specview.inspector.screens.start import drawing
from specview.inspector.screens.start.menu import (
    NO_GPU,
    Found,
    Offer,
    Setup,
    found,
    installed_engines,
    open_offers,
    prompt_offers,
)
from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.inspector.widgets.lists import ChoiceList
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Drafting
from specview.sessions.text.escapes import one_line, printable

# The look-ups import the hub's client, which would compete with the first frame for the GIL.
_LOOK_UP_DELAY_SECONDS = 0.05


class _Offers(ChoiceList):
    BINDINGS = [Binding("enter", "select", "Start")]

    def __init__(self, title: str, offers: Sequence[Offer]) -> None:
        super().__init__()
        self.border_title = title
        self.offers = offers

    def draw(self) -> None:
        highlighted = self.highlighted or 0
        self.clear_options().add_options(drawing.offer_lines(self.offers, palette_of(self)))
        self.highlighted = highlighted


class StartScreen(AppScreen[None]):
    HELP = """
Pick a prompt and press **Enter**. A small *drafter* guesses several tokens, the *model* checks
them in one pass, and you see which guesses it keeps.

Everything here is a command, shown at the foot of the screen. Add `--save-profile NAME` to a
`specview run` command, and it is listed here from then on.
"""
    DEFAULT_CSS = """
    StartScreen { align: center middle; }
    StartScreen #page { max-width: 116; max-height: 38; padding: 1 1 0 1; }
    StartScreen #masthead { height: 3; padding-left: 2; text-wrap: nowrap; text-overflow: clip; }
    StartScreen #setup {
        height: 4; margin-bottom: 1; padding-left: 2; text-wrap: nowrap; text-overflow: ellipsis;
    }
    StartScreen #lists { height: 7; }
    StartScreen _Offers {
        width: 3fr; height: 100%; max-height: 100%; padding: 0 1 0 0;
        background: $background;
        border: round $border-blurred; border-title-color: $text-muted; scrollbar-size-vertical: 1;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    StartScreen _Offers:last-child { width: 2fr; }
    StartScreen _Offers:focus {
        border: round $primary; border-title-color: $primary; border-title-style: bold;
        background-tint: $background 0%;
    }
    StartScreen _Offers > .option-list--option-highlighted {
        background: $background; text-style: none;
    }
    StartScreen _Offers:focus > .option-list--option-highlighted { background: $primary 25%; }
    StartScreen #advice { height: auto; max-height: 4; padding: 0 2; }
    StartScreen #preview { height: 1fr; padding: 0 2; }
    StartScreen #body { margin-top: 1; color: $text-muted; }
    StartScreen.-short #body { display: none; }
    StartScreen #command { height: auto; max-height: 5; padding: 0 2; background: $surface; }
    StartScreen.-tall #setup { margin: 1 0; }
    StartScreen.-tall #lists { height: 10; margin-bottom: 1; }
    StartScreen.-tall #advice { margin-bottom: 1; }
    StartScreen.-tall #command { padding: 1 2; }
    """
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]
    BINDINGS = [
        Binding("right,left", "app.focus_next", "List", key_display="←→", priority=True),
        Binding("m", "model", "Model"),
        Binding("d", "drafter", "Drafter"),
        Binding("e", "engine", "Engine", show=False),
        Binding("l", "leave('learn')", "Learn"),
        Binding("c", "leave('doctor')", "Doctor", tooltip="Check vLLM, ROCm and the GPUs"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._engines = installed_engines()
        self._found = found(self._engines, look=False)
        self._setup = Setup(default_backend().name)
        self._missing: list[str] | None = None  # models that cannot be had; None while we look
        self._waiting = False  # Enter came while we looked
        offers, self._profile_trouble = open_offers(self._engines)
        self._prompts = _Offers("Run a prompt", prompt_offers())
        self._others = _Offers("Or open", offers)

    def compose(self) -> ComposeResult:
        yield TitleBar(TitlePart("Start", "text"))
        with Vertical(id="page"):
            yield Static(id="masthead")
            yield Static(id="setup")
            yield Horizontal(self._prompts, self._others, id="lists")
            yield Static(id="advice")
            yield Vertical(Static(id="about"), Static(id="body"), id="preview")
            yield Static(id="command")
        yield KeyBar()

    def on_mount(self) -> None:
        self._draw_all()
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw_all())
        if not self._engines:
            self._prompts.disabled = True
            self._offer_recording()
        self.call_after_refresh(self.set_timer, _LOOK_UP_DELAY_SECONDS, self._look_around)

    def why_not(self, action: str) -> str:
        if action in ("model", "drafter", "engine") and not self._engines:
            return "No engine is installed, so only recordings can play. Press c to see why."
        if action == "engine" and len(self._engines) == 1:
            return "Only one engine is installed."
        return ""

    def action_model(self) -> None:
        from specview.inspector.screens.picker.models import ModelPicker

        def picked(model: str | None) -> None:
            if model and model != self._setup.model:
                self._use(self._fresh(self._setup.engine, model))

        self.app.push_screen(ModelPicker(self._setup.engine, self._setup.model), picked)

    def action_drafter(self) -> None:
        from specview.inspector.screens.picker.drafters import DrafterPicker

        def picked(drafting: Drafting | None) -> None:
            if drafting:
                self._use(replace(self._setup, drafting=drafting))

        setup = self._setup
        self.app.push_screen(DrafterPicker(setup.model, setup.engine, (), setup.drafting), picked)

    def action_engine(self) -> None:
        setup, engines = self._setup, self._engines
        engine = engines[(engines.index(setup.engine) + 1) % len(engines)]
        if BACKENDS[engine].has(setup.drafting.method):
            self._use(replace(setup, engine=engine))
        else:
            self._use(self._fresh(engine, setup.model))

    def action_leave(self, *argv: str) -> None:
        self.app.exit(list(argv))

    def on_option_list_option_selected(self) -> None:
        looking = self._chosen is self._prompts and self._missing is None
        self._waiting = looking and not self._waiting  # a second Enter goes ahead
        if self._waiting:
            self._draw()
        else:
            self.action_leave(*self._argv)

    @property
    def _chosen(self) -> _Offers:
        return self._others if self.focused is self._others else self._prompts

    @property
    def _offer(self) -> Offer:
        return self._chosen.offers[self._chosen.highlighted or 0]

    @property
    def _argv(self) -> list[str]:
        if self._chosen is self._prompts:
            return [*self._setup.argv, *self._offer.argv]
        return list(self._offer.argv)

    @staticmethod
    def _fresh(engine: str, model: str) -> Setup:
        """Returns a setup for that model, with a drafter that needs no further download."""
        if bundled.drafts_for(model):
            return Setup(engine, model, bundled.DRAFTINGS["eagle3"])
        if model == DEFAULT_TARGET:
            return Setup(engine)
        return Setup(engine, model, Drafting())

    def _look_around(self) -> None:
        in_background(self, lambda: found(self._engines), self._found_machine, self._machine_failed)
        if self._engines:
            self._use(self._setup)

    def _found_machine(self, things: Found) -> None:
        self._found = things
        self._draw()

    def _machine_failed(self, error: SpecviewError) -> None:
        self._found_machine([*self._found[:-1], (False, "the GPUs could not be read")])
        self.show_error(error)

    def _use(self, setup: Setup) -> None:
        """Shows that setup, and looks up its method and whether its models can be had."""
        if setup != self._setup:
            self._prompts.focus()
        self._setup = setup
        self._missing = None
        self._draw()

        def look() -> tuple[Drafting, list[str]]:
            models = (setup.model, bundled.unless_bundled(setup.drafting))
            missing = [model for model in models if model and not hub.can_be_had(model)]
            options = EngineOptions(setup.engine, setup.model, setup.drafting)
            return BACKENDS[setup.engine].infer(options), missing

        def failed(error: SpecviewError) -> None:
            if setup == self._setup:  # Enter goes ahead from here, and the run looks for itself
                self._missing = []
                self._waiting = False
                self._draw()
                self.show_error(error)

        in_background(self, look, lambda result: self._looked(setup, *result), failed)

    def _looked(self, setup: Setup, drafting: Drafting, missing: list[str]) -> None:
        if setup != self._setup:
            return
        self._setup = replace(setup, drafting=drafting)
        self._missing = missing
        if missing and setup == Setup(setup.engine):
            self._offer_recording()
        elif self._waiting and not missing and self.is_active and self._chosen is self._prompts:
            self.action_leave(*self._argv)
        self._waiting = False
        self._draw()

    def _offer_recording(self) -> None:
        kinds = [offer.kind for offer in self._others.offers]
        self._others.highlighted = kinds.index("example")
        self.set_focus(self._others)

    def _advice(self) -> str:
        recording = "The bundled recordings play without."
        if not self._engines and (error := default_backend().missing()):
            return f"{error.message} {error.next_step}"
        if self._waiting:
            return "Looking for the model…"
        if self._missing:
            return (
                f"{self._missing[0]} is not on this machine, and the hub did not give it. "
                f"Check the name and the network, or run `hf auth login`. {recording}"
            )
        if error := self._profile_trouble:
            return f"{error.message} {error.next_step}"
        backend = BACKENDS[self._setup.engine]
        if backend.serves and NO_GPU in self._found:
            other = " Press e to switch engine." if len(self._engines) > 1 else ""
            return f"No GPU was found, so {backend.title} may not start.{other}"
        return ""

    def _draw_all(self) -> None:
        self._prompts.draw()
        self._others.draw()
        self._draw()

    @on(OptionList.OptionHighlighted)
    @on(events.DescendantFocus)
    def _draw(self) -> None:
        palette, advice = palette_of(self), self._advice()
        self.query_one("#advice").display = bool(advice)
        contents = {
            "masthead": drawing.masthead(palette),
            "setup": drawing.setup_table(self._found, self._setup, len(self._engines), palette),
            "advice": Text(one_line(advice), palette.yellow),
            "about": Text(one_line(self._offer.about, 1000)),
            "body": Text(printable(self._offer.body)),
            "command": drawing.command(self._argv, palette),
        }
        for name, content in contents.items():
            self.query_one(f"#{name}", Static).update(content)
