"""Downloading the model, from a stand-in for the hub."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import run_python

LOAD = """
from huggingface_hub import file_download
from eventstore.tools.embedding import local_embedder
file_download.time.sleep = lambda seconds: None  # between the client's retries
for model in sys.argv[1:]:
    try:
        local_embedder(model)
    except EventStoreError as error:
        print(error)
"""


@pytest.fixture
def hub():
    class BreaksOff(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.paths.append(self.path)
            self.send_response(200)
            for name, value in ("X-Repo-Commit", "0" * 40), ("ETag", "tag"), ("Content-Length", "50"):
                self.send_header(name, value)
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), BreaksOff) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_that_breaks_off_is_our_error_and_asks_for_a_pinned_revision(hub, tmp_path):
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "*"}
    output = run_python(LOAD, "Xenova/all-MiniLM-L6-v2", "some/model@v2", env=os.environ | settings | {"no_proxy": "*"})
    assert output.count("downloading it from Hugging Face failed") == 2
    revisions = {path.split("/")[4] for path in hub.paths if "/resolve/" in path}
    assert revisions == {"751bff37182d3f1213fa05d7196b954e230abad9", "v2"}
