"""Settings that keep every library on this machine, and helpers for local servers."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOWHERE = "http://127.0.0.1:9"
ENVIRONMENT = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": NOWHERE,
    "WANDB_API_KEY": "0" * 40,
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": NOWHERE,
    "WANDB_SILENT": "true",
    "OTEL_SDK_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_ENDPOINT": NOWHERE,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1,localhost",
}


def stay_on_this_machine():
    for key in [key for key in os.environ if key.startswith(("WANDB_", "MLFLOW_"))]:
        del os.environ[key]
    os.environ.update(ENVIRONMENT)


class Server(ThreadingHTTPServer):
    """Serves in a thread while it is used as a context manager."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients hang up when they exit
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError("the client was killed while it sent")
        return body

    def reply(self, status, body, headers=None):
        self.send_response(status)
        defaults = {"Content-Type": "application/json", "Content-Length": len(body)}
        for key, value in (defaults | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.answer()

    do_POST = do_PUT = do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.1)


@contextmanager
def running(command, **options):
    """A process that ends, with its children, when the block does."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **(quiet | options)) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def mlflow_server(store_uri, folder, workers=1):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += [f"--backend-store-uri={store_uri}", f"--workers={workers}"]
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with running(command, cwd=folder, env=os.environ | {"PATH": path}):
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: urllib.request.urlopen(f"{url}/health").read(), 120)
        yield url
