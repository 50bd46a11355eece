"""A vLLM plugin that plants one cause of slowness, chosen by the launch's k."""

import time

SLOW_DRAFTER_K = 1
NO_PREFIX_CACHE_K = 2
DELAY_SECONDS = 1.0


def plant():
    from vllm.engine.arg_utils import EngineArgs

    create_config = EngineArgs.create_engine_config

    def create_planted_config(arguments, *others, **named):
        k = (arguments.speculative_config or {}).get("num_speculative_tokens")
        if k == NO_PREFIX_CACHE_K:
            arguments.enable_prefix_caching = False
        config = create_config(arguments, *others, **named)
        if k == SLOW_DRAFTER_K:
            delay_the_drafter()  # the rig forks its engine, which so inherits the delay
        return config

    EngineArgs.create_engine_config = create_planted_config


def delay_the_drafter():
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

    propose = NgramGPUSpeculator.propose

    def propose_slowly(drafter, input_batch, *others, **named):
        if input_batch.num_draft_tokens:
            time.sleep(DELAY_SECONDS)
        return propose(drafter, input_batch, *others, **named)

    NgramGPUSpeculator.propose = propose_slowly
