"""The probe's roster of drafters, on stand-ins: what only a GPU would show."""

import contextlib
import sys
from types import SimpleNamespace

import pytest

from specview.engine.vllm.probe.messages import NO_RESIDENT
from tests.engine.vllm.test_probe import Waits

torch = pytest.importorskip("torch")

from specview.engine.vllm.probe.roster import Roster, RosterMember, workspace_lanes  # noqa: E402
from specview.engine.vllm.probe.worker import HostCopies  # noqa: E402

BATCH = SimpleNamespace(num_reqs=2)
K = 3


class GraphManager:
    pass


class Scribbler:
    """Drafts what it reads, and then writes over all that a drafter's graph may write over."""

    num_query_per_req = 1

    def __init__(self, runner):
        self.runner = runner

    def init_cudagraph_manager(self, mode):
        self.decode_manager = GraphManager()

    def propose(self, batch, metadata, slots, last, aux, **kwargs):
        runner = self.runner
        drafts = torch.stack([last, aux[0], runner.block_tables.slot_mappings], dim=1)
        for tensor in (runner.last, *runner.aux, runner.block_tables.slot_mappings):
            tensor.zero_()
        return drafts


@pytest.fixture
def roster(monkeypatch):
    workspace = SimpleNamespace(use_workspace_lane=lambda lane: contextlib.nullcontext())
    graphs = SimpleNamespace(CudaGraphManager=GraphManager)
    monkeypatch.setitem(sys.modules, "vllm.v1.worker.workspace", workspace)
    monkeypatch.setitem(sys.modules, "vllm.v1.worker.gpu.cudagraph_utils", graphs)
    runner = SimpleNamespace(
        req_states=SimpleNamespace(draft_tokens=torch.zeros(4, K, dtype=torch.long)),
        num_speculative_steps=K,
        block_tables=SimpleNamespace(slot_mappings=torch.full([2], 9)),
        last=torch.full([2], 5),
        aux=[torch.full([2], 1), torch.full([2], 2)],
    )
    members = [RosterMember(Scribbler(runner), None, 0, True, [place]) for place in (1, 0)]
    roster = Roster(runner, members)
    roster._tapped = [2, 15]
    roster.choice = (NO_RESIDENT, True)
    return roster


def propose(roster):
    return roster.propose(BATCH, None, None, roster.runner.last, roster.runner.aux)


def test_each_racer_reads_the_targets_own_states_and_slots(roster):
    raced = []
    roster.after_race = raced.append
    assert propose(roster).tolist() == [[-1] * K] * 2
    assert raced[0].tolist() == [[[5, 2, 9], [5, 1, 9]]] * 2


def test_a_race_calls_nothing_that_waits_for_the_device(roster):
    copies = HostCopies(torch.device("cpu"))
    roster.after_race = lambda drafts: copies.copy([drafts])
    waits = Waits().during(lambda: propose(roster))
    assert "_to_copy" in waits.calls and waits.found == []


def test_one_hidden_state_too_many_stops_the_launch(roster):
    roster.runner.aux.append(torch.zeros(2))
    with pytest.raises(ValueError, match="gave 3 hidden states for the layers"):
        propose(roster)


def test_vllms_memory_profile_finds_and_frees_every_members_graphs(roster):
    """As gpu/cudagraph_utils.py: profile_cudagraph_memory does."""
    roster.init_cudagraph_manager(None)
    for name, value in list(vars(roster).items()):
        if isinstance(value, GraphManager):
            setattr(roster, name, None)
    assert [member.speculator.decode_manager for member in roster.members] == [None, None]


def test_each_dspark_has_a_workspace_lane_of_its_own():
    methods = ("eagle3", "dspark", "ngram", "dspark")
    assert workspace_lanes([{"method": method} for method in methods]) == [0, 1, 0, 2]
