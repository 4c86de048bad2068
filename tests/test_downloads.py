"""Downloads of pretrained weights, from a mock hub on loopback."""

import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

import napari_wsitx as wsitx
from hub_settings import set_endpoint, use_hub
from napari_wsitx.models.encoder_settings import EncoderSettings
from napari_wsitx.models.encoder_source import find_encoder
from napari_wsitx.models.weights import WEIGHT_FILES, hub_file
from napari_wsitx.progress import unwatched

COMMIT = "a" * 40
CONTENT = b"weights" * 100


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, after it has answered with each (status, headers) in `server.failures[method]`."""

    protocol_version = "HTTP/1.1"

    def respond(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        hub.requests.append((self.command, name))
        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
        if hub.failures.get(self.command):
            status, headers = hub.failures[self.command].pop(0)
        elif name in hub.files:
            body = hub.files[name]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        else:
            status, headers = 404, hub.not_found_headers
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET = do_CONNECT = respond

    def log_message(self, *arguments):
        """Keep the test output clean."""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.failures, server.requests = {"model.safetensors": CONTENT}, {}, []
        server.not_found_headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with use_hub(monkeypatch, server.url, tmp_path / "cache"):
            yield server
        server.shutdown()


def download_weights():
    return hub_file("lab/encoder", WEIGHT_FILES, None, unwatched).read_bytes()


@pytest.mark.parametrize(("method", "status"), [("HEAD", 503), ("GET", 502), ("GET", 200)])
def test_transient_errors_are_retried(hub, method, status):
    """The response with the status 200 has an empty body."""
    hub.failures[method] = [(status, {})] * 2
    assert download_weights() == CONTENT
    assert hub.failures[method] == []


def test_a_persistent_server_error_ends_with_its_status(hub):
    hub.failures["GET"] = [(503, {})] * 10
    with pytest.raises(wsitx.WsitxError, match="answered HTTP 503"):
        download_weights()
    assert hub.requests.count(("GET", "model.safetensors")) == 4


@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (403, {}, "a proxy, firewall or mirror refused the request with HTTP 403"),
        (403, {"X-Error-Code": "GatedRepo"}, r"lab/encoder is gated\. .*hf auth login"),
        (401, {"X-Error-Code": "RepoNotFound"}, "private or misspelt"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "Check your token"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_retried(hub, status, headers, cause):
    hub.failures["HEAD"] = [(status, headers)]
    with pytest.raises(wsitx.WsitxError, match=cause):
        download_weights()
    assert len(hub.requests) == 1


def test_a_refused_proxy_tunnel_is_not_a_gated_model(hub, monkeypatch):
    set_endpoint(monkeypatch, hub.url.replace("http:", "https:"))
    monkeypatch.setenv("HTTPS_PROXY", hub.url)
    hub.failures["CONNECT"] = [(403, {})]
    with pytest.raises(wsitx.WsitxError, match=r"the proxy refused the connection \(403"):
        download_weights()


def test_a_failed_connection_is_named(hub, monkeypatch):
    monkeypatch.setattr(HubHandler, "do_HEAD", lambda handler: setattr(handler, "close_connection", True))
    with pytest.raises(wsitx.WsitxError, match=r"the connection to http://127\.0\.0\.1:\d+ failed.*WSITX_WEIGHTS"):
        download_weights()


def test_an_unwritable_cache_is_not_a_connection_fault(hub, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    with pytest.raises(wsitx.WsitxError, match=r"cache .* is not writable .*HF_HUB_CACHE") as raised:
        download_weights()
    assert "connection" not in str(raised.value).replace(str(tmp_path), "")


def test_offline_mode_is_named_and_uses_the_cache(hub, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(wsitx.WsitxError, match="HF_HUB_OFFLINE is set"):
            download_weights()
    download_weights()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_weights() == CONTENT


def test_an_overflowing_timeout_is_capped(hub, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    assert download_weights() == CONTENT
    assert "HF_HUB_ETAG_TIMEOUT=1000000000000 overflows" in caplog.text


def test_a_bare_404_from_a_mirror_leads_to_the_next_file_name(hub):
    hub.files, hub.not_found_headers = {"pytorch_model.bin": CONTENT}, {}
    assert download_weights() == CONTENT


@pytest.mark.parametrize("has_preprocessor", [True, False])
def test_a_hub_encoder_gets_its_statistics_once(hub, has_preprocessor):
    hub.files["config.json"] = json.dumps({"model_type": "dinov2", "num_attention_heads": 2}).encode()
    if has_preprocessor:
        hub.files["preprocessor_config.json"] = json.dumps({"image_mean": 0.7, "image_std": 0.2}).encode()
    expected_mean = (0.7, 0.7, 0.7) if has_preprocessor else (0.485, 0.456, 0.406)
    assert find_encoder("lab/encoder", None, unwatched).settings.mean == expected_mean
    hub.requests.clear()
    assert find_encoder("lab/encoder", None, unwatched).settings.mean == expected_mean
    assert hub.requests == []


def test_a_trained_model_does_not_download_published_statistics(hub):
    hub.files["config.json"] = json.dumps({"model_type": "vit", "num_attention_heads": 2}).encode()
    find_encoder("lab/encoder", None, unwatched, EncoderSettings())
    assert {name for _, name in hub.requests} == {"config.json", "model.safetensors"}
