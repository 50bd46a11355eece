from textual.screen import Screen

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.widgets.fleet_table import FleetTable
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from tests.engine.vllm.attach.made_up_fleet import MadeUpFleet


class Host(Screen):
    def __init__(self):
        super().__init__()
        self.table, self.picked = FleetTable(), []

    def compose(self):
        yield self.table

    def on_fleet_table_picked(self, message):
        self.picked.append(message.segment_id)

    def lines(self):
        return [self.table.render_line(y).text for y in range(self.table.size.height)]


async def test_the_bad_replica_is_on_top_and_picked_until_the_user_picks_another():
    fleet, host = MadeUpFleet(100).run(3, rounds=100, chances={57: 0.1}), Host()
    async with SpecviewApp(host).run_test(size=(80, 10)) as pilot:
        host.table.show(Session(fleet.events))
        host.table.focus()
        await pilot.pause()
        assert host.lines()[1].split()[:2] == ["▸▼", "gpu57"]
        assert host.lines()[1].rstrip().endswith("below the rest")
        assert [line.split()[0] for line in host.lines()[2:5]] == ["gpu0", "gpu1", "gpu2"]
        assert "100 replicas · 1 below the rest" in host.table.border_title

        await pilot.press("down", "end")
        host.table.show(Session(fleet.run(1, rounds=100, chances={57: 0.1}).events))
        await pilot.pause()
        assert host.lines()[-1].split()[:2] == ["▸", "gpu99"]
        await pilot.click(host.table, offset=(5, 8))
        await pilot.press("home")
        await pilot.pause()
    assert host.picked == [58, 1, 100, 99, 58]


async def test_a_servers_name_stays_text_and_its_trouble_is_shown():
    name, host = "[bold]a\x1b[2J", Host()
    session = Session(MadeUpFleet(2).run(1).events)
    session.apply(ev.Notice(1, "warning", f"{name} cannot be reached.", replica=name))
    async with SpecviewApp(host).run_test(size=(100, 10)) as pilot:
        host.table.show(session)
        await pilot.pause()
        assert "✕ [bold]a␛[2J" in host.lines()[1]
        assert "cannot be reached" in host.lines()[1]
