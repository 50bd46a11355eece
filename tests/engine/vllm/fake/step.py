"""One decode step as the probe's hooks see it, with vLLM's own work left out."""

import contextlib
import socket
import threading
from types import SimpleNamespace as Object

import torch

from specview.engine.vllm.probe.messages import Orders, framed
from specview.engine.vllm.probe.scheduler import SchedulerHook
from specview.engine.vllm.probe.worker import WorkerHook
from specview.engine.vllm.rounds.channel import parse_messages
from tests.engine.vllm.fake.engine import config_of
from tests.engine.vllm.processes import wait_until


class DecodeStep:
    def __init__(self, batch_size, k, vocabulary=1000, old_runner=False, device="cpu"):
        torch.manual_seed(0)
        rows = batch_size * (k + 1)
        names = [f"cmpl-{number:032}-0-12345678" for number in range(batch_size)]
        # The last token, and then the draft.
        self.tokens = torch.randint(vocabulary, (batch_size, k + 1), device=device)
        self.logits = torch.randn(rows, vocabulary, dtype=torch.bfloat16, device=device)
        self.batch = Object(
            req_ids=names,
            idx_mapping=torch.arange(batch_size, dtype=torch.int32),
            idx_mapping_np=torch.arange(batch_size).numpy(),
            input_ids=self.tokens.flatten().int(),
            logits_indices=torch.arange(rows, device=device),
            cu_num_logits=torch.arange(0, rows + 1, k + 1, dtype=torch.int32, device=device),
        )
        self.spec = Object(
            num_draft_tokens=[k] * batch_size,
            draft_token_ids=self.tokens[:, 1:].flatten().int(),
            target_logits_indices=self.batch.logits_indices.view(-1, k + 1)[:, :-1].flatten().int(),
        )
        self.old_runner = old_runner
        if old_runner:
            self.runner = Object(input_batch=self.batch, _sample=_nothing, execute_model=_nothing)
        else:
            sampler = type("Sampler", (), {"__call__": _nothing})()
            self.runner = Object(
                req_states=Object(draft_tokens=self.tokens[:, 1:].clone()),
                device=self.logits.device,
                execute_model=_nothing,
                sampler=None,
                rejection_sampler=sampler,
                sample=lambda hidden, batch, grammar: sampler(self.logits, batch, None),
            )
        emitted = [[*row[1 : 1 + n % (k + 1)], 7] for n, row in enumerate(self.tokens.tolist())]
        self.scheduled = Object(
            scheduled_spec_decode_tokens={name: [-1] * k for name in names},
            total_num_scheduled_tokens=rows,
        )
        self.output = Object(
            req_ids=names,
            sampled_token_ids=emitted,
            num_drafted_tokens_per_req=[k] * batch_size,
            num_verified_tokens_per_req=[k] * batch_size,
        )
        pairs = zip(names, emitted, strict=True)
        results = {0: Object(outputs=[Object(request_id=n, new_token_ids=t) for n, t in pairs])}
        self.scheduler = Object(
            vllm_config=config_of("model", {"method": "eagle3", "num_speculative_tokens": k}),
            num_spec_tokens=k,
            requests={},
            schedule=lambda: self.scheduled,
            add_request=lambda request: None,
            _free_request=lambda request: None,
            update_from_output=lambda scheduled, output: results,
        )

    def run(self):
        scheduled = self.scheduler.schedule()
        self.runner.execute_model(scheduled)
        if self.old_runner:
            self.runner._sample(self.logits, self.spec)
        else:
            self.runner.sample(None, self.batch, None)
        self.scheduler.update_from_output(scheduled, self.output)

    def hook(self):
        """With nobody attached."""
        return SchedulerHook(self.scheduler), WorkerHook(self.runner)

    @contextlib.contextmanager
    def probed(self, probabilities, hooks=None):
        """Yields the bytes that the scheduler's hook has sent so far, and the worker's."""
        received, ours, serving = (bytearray(), bytearray()), [], []
        hooks = hooks or self.hook()
        for hook, into in zip(hooks, received, strict=True):
            connection, theirs = socket.socketpair()
            connection.sendall(framed(Orders(probabilities=probabilities)))
            ours.append(connection)
            serving.append(threading.Thread(target=_serve, args=(hook, theirs), daemon=True))
            serving[-1].start()
            threading.Thread(target=_read, args=(connection, into), daemon=True).start()
        ready = wait_until(lambda: all(received) and parse_messages(bytes(received[1]))[0])[0]
        ours[0].sendall(framed(Orders(mark=ready.mark)))
        wait_until(lambda: self.scheduler.schedule == hooks[0].schedule)
        yield received
        for connection in ours:
            connection.shutdown(socket.SHUT_RDWR)
        for thread in serving:
            thread.join()


def _serve(hook, connection):
    with connection, contextlib.suppress(OSError):
        hook.serve(connection)


def _read(connection, into):
    with connection:
        while data := connection.recv(1 << 20):
            into += data


def _nothing(*_):
    pass
