"""Several drafters in the place of the model runner's one speculator.

Each is vLLM's own speculator, unchanged. All are loaded, profiled and captured at launch, so a
switch builds nothing. Nothing here waits for the device.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from . import roster_checks
from .messages import CHOICE, NO_RESIDENT, ResidentCost

_MEMBER_SEPARATOR = ":"  # in the names under which the roster shows its members' graph managers


@dataclass
class RosterMember:
    speculator: Any
    vllm_config: Any  # the launch's, with this drafter's speculative config
    lane: int  # of vLLM's workspace
    has_model: bool  # n-gram has none
    taps: list[int] = field(default_factory=list)  # its places among the tapped hidden states

    @contextlib.contextmanager
    def in_own_lane(self) -> Iterator[Any]:
        from vllm.v1.worker.workspace import use_workspace_lane

        with use_workspace_lane(self.lane):
            yield self.speculator


def workspace_lanes(configs: list[dict[str, Any]]) -> list[int]:
    """Each DSpark drafts in a lane of its own. The others share the target's, as in vLLM."""
    lanes = [0] * len(configs)
    for index, config in enumerate(configs):
        if config["method"] == "dspark":
            lanes[index] = max(lanes) + 1
    return lanes


def install_roster(runner: Any, configs: list[dict[str, Any]]) -> None:
    from vllm.config import SpeculativeConfig, set_current_vllm_config
    from vllm.v1.worker.gpu.spec_decode import init_speculator
    from vllm.v1.worker.gpu.spec_decode.speculator import DraftModelSpeculator

    members: list[RosterMember] = []
    for options, lane in zip(configs, workspace_lanes(configs), strict=True):
        config = runner.vllm_config
        speculator = runner.speculator
        if members:
            config = copy.copy(config)
            config.speculative_config = SpeculativeConfig(
                **options,
                target_model_config=config.model_config,
                target_parallel_config=config.parallel_config,
            )
            with set_current_vllm_config(config):
                speculator = init_speculator(config, runner.device, runner.req_states)
        roster_checks.check_config(runner.vllm_config, config.speculative_config, options, lane)
        has_model = isinstance(speculator, DraftModelSpeculator)
        members.append(RosterMember(speculator, config, lane, has_model))
    if members[0].has_model:
        # The runner loads a speculator, and gives it KV cache, only if it is of this class.
        DraftModelSpeculator.register(Roster)
    runner.use_aux_hidden_state_outputs = False  # else it would tap the first drafter's layers too
    roster = runner.speculator = Roster(runner, members)
    execute_model = runner.execute_model

    def execute_as_chosen(*args: Any, **kwargs: Any) -> Any:
        scheduled = args[0] if args else kwargs["scheduler_output"]
        roster.choice = getattr(scheduled, CHOICE, roster.choice)
        return execute_model(*args, **kwargs)

    runner.execute_model = execute_as_chosen


def _for_every_member(name: str) -> Callable[..., None]:
    def call(roster: "Roster", *args: Any, **kwargs: Any) -> None:
        for member in roster.members:
            with member.in_own_lane() as speculator:
                if method := getattr(speculator, name, None):  # n-gram lacks some
                    method(*args, **kwargs)

    return call


class Roster:
    """What GPUModelRunner asks of its speculator. Anything else is answered by the first member."""

    def __init__(self, runner: Any, members: list[RosterMember]) -> None:
        self.members = members
        self.runner = runner
        self.num_query_per_req = max(member.speculator.num_query_per_req for member in members)
        # The member in use and whether all race, as the scheduler's last step says. Before its
        # first, all draft, so that vLLM profiles, compiles and warms up every one.
        self.choice: tuple[int, bool] | None = None
        # Called once, with the next race's drafts: [request, member, position], on the device.
        self.after_race: Callable[[torch.Tensor], None] | None = None
        self._tapped: list[int] = []
        self._no_drafts = torch.full_like(runner.req_states.draft_tokens, -1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.members[0].speculator, name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        index, _, own_name = name.partition(_MEMBER_SEPARATOR)
        if own_name:
            setattr(self.members[int(index)].speculator, own_name, value)

    @property
    def racing(self) -> bool:
        return self.choice is not None and self.choice[1]

    @property
    def models(self) -> list[RosterMember]:
        return [member for member in self.members if member.has_model]

    @property
    def draft_attn_layer_names(self) -> set[str]:
        return {name for member in self.models for name in member.speculator.draft_attn_layer_names}

    @property
    def attn_groups(self) -> list[Any]:
        return [groups for member in self.models for groups in member.speculator.attn_groups]

    add_request = _for_every_member("add_request")
    capture = _for_every_member("capture")
    free_unused_weights = _for_every_member("free_unused_weights")
    on_requests_finished = _for_every_member("on_requests_finished")
    prepare_propose = _for_every_member("prepare_propose")
    reset_state = _for_every_member("reset_state")
    set_attn = _for_every_member("set_attn")
    shutdown = _for_every_member("shutdown")
    update_max_model_len = _for_every_member("update_max_model_len")

    def init_cudagraph_manager(self, mode: Any) -> None:
        """Shows the members' managers to gpu/cudagraph_utils.py: profile_cudagraph_memory.

        It finds them in `vars(speculator)`, and sets them to None to free its trial graphs.
        """
        from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

        for index, member in enumerate(self.members):
            with member.in_own_lane() as speculator:
                speculator.init_cudagraph_manager(mode)
            for name, value in vars(speculator).items():
                if isinstance(value, CudaGraphManager):
                    vars(self)[f"{index}{_MEMBER_SEPARATOR}{name}"] = value

    def load_model(self, target: Any) -> None:
        from vllm.config import set_current_vllm_config

        self._tap_hidden_states(target)
        for index, member in enumerate(self.models):
            with (
                set_current_vllm_config(member.vllm_config),
                _under_own_names(index),
                member.in_own_lane() as speculator,
            ):
                speculator.load_model(target)
            roster_checks.check_loaded(speculator)

    def _tap_hidden_states(self, target: Any) -> None:
        """Has the target give the states of every layer that any member reads, in layer order.

        It is told only once: some models add hooks at each call, and then give states twice.
        """
        layers = [_layers_read_by(member, target) for member in self.members]
        self._tapped = sorted(set().union(*layers))
        for member, own in zip(self.members, layers, strict=True):
            member.taps = [self._tapped.index(layer) for layer in sorted(own)]
        if self._tapped:
            target.set_aux_hidden_state_layers(tuple(self._tapped))
            self.runner.use_aux_hidden_state_outputs = True

    def propose(
        self,
        input_batch: Any,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: list[torch.Tensor] | None,
        *args: Any,
        **kwargs: Any,
    ) -> torch.Tensor:
        last = last_hidden_states
        tapped = aux_hidden_states or []
        roster_checks.check_hidden_states(len(tapped), self._tapped)
        in_use, racing = self.choice or (0, True)

        def draft(member: RosterMember) -> torch.Tensor:
            own = [tapped[place] for place in member.taps] or None
            with member.in_own_lane() as speculator:
                drafts: torch.Tensor = speculator.propose(
                    input_batch, attn_metadata, slot_mappings, last, own, *args, **kwargs
                )
            return drafts

        no_drafts = self._no_drafts[: input_batch.num_reqs]
        if not racing:
            return no_drafts if in_use == NO_RESIDENT else draft(self.members[in_use])

        # The drafters' graphs share a pool with the target's outputs, and may write over them.
        last = last.clone()
        tapped = [states.clone() for states in tapped]
        if self.choice:  # the scheduler asks for no draft
            kwargs["num_speculative_tokens"] = self.runner.num_speculative_steps
        # A drafter also overwrites the target's slot mappings, which the next one reads. vLLM's
        # memory profile runs before there are any.
        tables = getattr(self.runner, "block_tables", None)
        slots = tables.slot_mappings.clone() if tables else None
        raced = []
        for member in self.members:
            raced.append(draft(member).clone())
            if tables:
                tables.slot_mappings.copy_(slots, non_blocking=True)
        report, self.after_race = self.after_race, None
        if report:
            report(torch.stack(raced, dim=1))
        return no_drafts if in_use == NO_RESIDENT else raced[in_use]

    def costs(self) -> list[ResidentCost]:
        """What each member takes: its share of a token's KV cache, and its unshared weights."""
        from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

        layers = get_kv_cache_layer_configs(self.runner.vllm_config)
        sizes = {
            name: layer.spec.page_size_bytes / layer.spec.block_size
            for name, layer in layers.items()
        }
        of_target = {weight.data_ptr() for weight in self.runner.get_model().parameters()}
        costs = []
        for member in self.members:
            cost = ResidentCost()
            if member.has_model:
                own_layers = member.speculator.draft_attn_layer_names
                cost.kv_share = sum(sizes.get(name, 0) for name in own_layers) / sum(sizes.values())
                for weight in member.speculator.model.parameters():
                    if weight.data_ptr() not in of_target:
                        cost.weight_bytes += weight.nbytes
            costs.append(cost)
        return costs


def _layers_read_by(member: RosterMember, target: Any) -> set[int]:
    """Chooses as eagle/eagle3_utils.py: set_eagle3_aux_hidden_state_layers does."""
    from vllm.model_executor.models.interfaces import supports_eagle3
    from vllm.v1.worker.gpu.spec_decode.eagle.eagle3_utils import get_eagle3_aux_layers_from_config

    speculative = member.vllm_config.speculative_config
    if not speculative.uses_aux_hidden_states:
        return set()
    if not supports_eagle3(target):
        raise RuntimeError("Model does not support EAGLE3 interface")
    named = get_eagle3_aux_layers_from_config(speculative)
    return set(named or target.get_eagle3_default_aux_hidden_state_layers())


@contextlib.contextmanager
def _under_own_names(index: int) -> Iterator[None]:
    """Left alone, drafters would share their layers' names and one folder of compiled code.

    The first keeps its names, since MTP and quantisation rules look layers up by name.
    """
    from vllm.compilation.backends import set_model_tag
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader

    create = BaseModelLoader.create_model

    def create_model(loader: Any, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        if index:
            prefix = f"resident_{index}"
        with set_model_tag(f"resident_{index}"):
            return create(loader, vllm_config, model_config, prefix)

    BaseModelLoader.create_model = create_model
    try:
        yield
    finally:
        BaseModelLoader.create_model = create
