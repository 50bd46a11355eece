import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download, hf_hub_url

from specview.engine.machine import hub
from tests.engine.preflight.models import TARGET, cache_model


@pytest.fixture
def asked(monkeypatch):
    """A hub on loopback. Gives the paths that it was asked for."""
    asked, released = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if "stalled" in self.path:
                released.wait()
                return
            self.send_response(401 if "gated" in self.path else 200)
            self.end_headers()
            self.wfile.write(json.dumps(TARGET).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # older releases keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url("acme/any", "config.json").startswith(url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        released.set()
        server.shutdown()


def test_the_hub_is_asked_once_and_only_for_what_is_not_cached(asked, hub_cache):
    cache_model(hub_cache, "acme/cached", TARGET)
    for model in ("acme/cached", "acme/remote", "acme/remote"):
        assert hub.read_json(model, "config.json") == TARGET
    assert asked == ["/acme/remote/resolve/main/config.json"]


def test_a_gated_model_is_unknown_and_does_not_silence_the_hub(asked):
    assert hub.read_json("acme/gated", "config.json") is None
    assert hub.read_json("acme/open", "config.json") == TARGET


def test_a_hub_that_stalls_costs_one_wait(asked, monkeypatch):
    monkeypatch.setattr(hub, "HUB_SECONDS", 0.3)
    assert hub.read_json("acme/stalled", "config.json") is None
    assert hub.read_json("acme/next", "config.json") is None
    assert not any("next" in path for path in asked)


def test_only_cached_models_with_weights_are_listed(hub_cache):
    cache_model(hub_cache, "acme/whole", TARGET)
    cache_model(hub_cache, "acme/config-only", TARGET, weights=False)
    assert hub.cached_models() == ["acme/whole"]


def test_reading_from_the_hub_leaves_the_cache_alone(asked, hub_cache):
    assert hub.read_json("acme/unseen", "config.json") == TARGET
    assert not hub_cache.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_is_read_however_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(TARGET), encoding)
    assert hub.read_json(str(tmp_path), "config.json") == TARGET
