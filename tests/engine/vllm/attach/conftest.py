import pytest

from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.source import AttachSource
from specview.engine.vllm.client.address import prometheus_address, server_addresses
from specview.sessions.errors import SpecviewError
from tests.engine.vllm.attach.fake_vllm import FakeServer
from tests.support.driver import Driver


class Attached(Driver):
    def __init__(self, *urls, prometheus=None, recorder=None, **changes):
        fields = {"interval": 0.02, "wait": 0, **changes}
        if prometheus:
            fields["prometheus"] = prometheus_address(prometheus)
        super().__init__(AttachOptions(server_addresses(urls), **fields), recorder, AttachSource)

    def wait_for_rounds(self, rounds):
        self.wait_for(lambda: sum(s.tally.rounds for s in self.segments) >= rounds)

    def wait_for_notice(self, words):
        self.wait_for(lambda: self.notices(words))
        return self.notices(words)[-1]

    def notices(self, words):
        return [notice for notice in self.session.notices if words in notice.message]

    @property
    def segments(self):
        return list(self.session.segments.values())


@pytest.fixture
def serve():
    servers = []

    def start(*engines):
        servers.append(FakeServer(*engines))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def attach(serve):
    drivers = []

    def start(*urls, **changes):
        drivers.append(Attached(*urls, **changes))
        drivers[-1].wait_until_ready()
        drivers[-1].wait_for(lambda: drivers[-1].segments)
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.close()


@pytest.fixture
def refusal():
    def of(*urls, **changes):
        with Attached(*urls, **changes) as driver, pytest.raises(SpecviewError) as raised:
            driver.source.wait_until_attached()
        assert driver.session.launch.ended.reason == "failed"
        return raised.value

    return of
