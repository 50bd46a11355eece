"""The live screen's commands to its engine, with the confirmations that they need."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from specview.engine.conductor import Conductor, Workload
from specview.inspector.screens.background import in_background
from specview.inspector.screens.watching.base import SessionScreen
from specview.inspector.screens.watching.dialogs import Confirm
from specview.inspector.widgets.status import address_of
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Drafting


class EngineCommands:
    """Asks before anything that restarts the engine or affects other clients, and shows errors."""

    def __init__(self, screen: SessionScreen, conductor: Conductor) -> None:
        self._screen = screen
        self._conductor = conductor
        self._may_change_k = bool(conductor.plan.changes)  # --at is consent already
        self.measuring = False

    def run(self, command: Callable[[], object]) -> None:
        """Calls the command, or tells the user why it cannot work."""
        if self.measuring:
            self._screen.explain("The engine is stopping for the measurement.")
            return
        try:
            command()
        except SpecviewError as error:
            self._screen.show_error(error)

    def change_drafting(self, drafting: Drafting, confirm_restart: bool = False) -> None:
        """Changes the method or k. A restart that cuts off clients is always confirmed."""
        conductor = self._conductor

        def change() -> None:
            self._screen.notices.forget_errors()
            self.run(lambda: conductor.configure(drafting))

        def consent() -> None:
            self._may_change_k = True
            change()

        if not self._may_change_k and conductor.source.needs_consent(drafting):
            question = (
                f"k goes from {conductor.drafting.k} to {drafting.k} for every client of this "
                "server, which can slow their answers. It goes back when specview ends.\n\n"
                "Later changes will not ask."
            )
            self._confirm("Change k for every client", question, "change k", consent)
            return
        already_restarting = conductor.session.loading_since is not None
        restarts = not already_restarting and conductor.source.needs_restart(drafting)
        warning = self._clients_warning()
        if restarts and (confirm_restart or warning):
            question = f"{drafting.label} needs a restart. Our answers go on afterwards.{warning}"
            self._confirm("Restart the engine", question, "restart", change)
        else:
            change()

    def offer_measurement(self, drafting: Drafting) -> None:
        """Times that setting against the baseline, once the user agrees."""
        workload = self._conductor.workload()
        notes = "".join(f"\n\n{note}" for note in workload.notes)
        question = (
            f"This stops the engine, times {drafting.label} and then no drafter on "
            f"{workload.name}, each in a clean launch, and starts the engine again."
            f"{notes}{self._clients_warning()}"
        )
        measure = partial(self._measure, drafting, workload)
        self._confirm("Measure the speed-up", question, "measure", measure)

    def _measure(self, drafting: Drafting, workload: Workload) -> None:
        from specview.inspector.screens.measure import MeasureScreen

        conductor = self._conductor
        assert conductor.plan.options
        options = replace(conductor.plan.options, drafting=drafting, host=None, port=None)

        def resume(_: object) -> None:
            self.measuring = False
            self.run(lambda: conductor.relaunch(drafting))

        def begin(stopped: bool) -> None:
            if not stopped:  # its memory may not be free, so no other engine is started
                self.measuring = False
                self._screen.draw_status()
                return
            screen = MeasureScreen(
                options, workload.prompts, workload.sampling, None, conductor.feed
            )
            self._screen.app.push_screen(screen, resume)

        def failed(error: SpecviewError) -> None:
            begin(stopped=False)
            self._screen.show_error(error)

        if not self.measuring:
            self.measuring = True
            in_background(self._screen, conductor.steering.release_engine, begin, failed)

    def _clients_warning(self) -> str:
        address = address_of(self._conductor.session)
        return f"\n\nClients of {address} will be cut off meanwhile." if address else ""

    def _confirm(self, title: str, question: str, verb: str, then: Callable[[], None]) -> None:
        def answered(agreed: bool | None) -> None:
            if agreed:
                then()

        self._screen.app.push_screen(Confirm(title, question, verb), answered)
