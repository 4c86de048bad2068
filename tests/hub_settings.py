"""Pointing huggingface_hub at a test's own server. It reads its environment variables only when it is imported."""

import os
import time
from contextlib import contextmanager

import huggingface_hub
from huggingface_hub import constants


def set_endpoint(monkeypatch, url):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


@contextmanager
def use_hub(monkeypatch, url, cache_directory):
    """Send requests to `url` with no proxy and no token, and shorten the delays between retries."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    set_endpoint(monkeypatch, url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    huggingface_hub.close_session()
    try:
        yield
    finally:
        huggingface_hub.close_session()
