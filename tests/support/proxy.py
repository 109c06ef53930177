"""A loopback proxy that delays requests, or fails them part way through an export."""

import http.client
import threading
import time
from urllib.parse import urlsplit

from support.loopback import Handler, Server


class FaultyProxy(Server):
    def __init__(self, upstream, delay=0.0):
        super().__init__(_Forwarder)
        self.upstream, self.delay = urlsplit(upstream).netloc, delay
        self.lock = threading.Lock()
        self.in_flight = self.most_in_flight = 0
        self.mend()

    def fail(self, fault, on="", after=0, times=float("inf")):
        """`fault` is a status, "hang", "down", "lose_answer" or "swallow"."""
        self.fault, self.on, self.after, self.times = fault, on, after, times
        self.struck = 0

    def mend(self):
        self.fail(None)

    def next_fault(self, path):
        with self.lock:
            if not self.fault or self.on not in path or self.struck >= self.times:
                return None
            self.after -= 1
            self.struck += self.after < 0
            return self.fault if self.after < 0 else None

    def count(self, change):
        with self.lock:
            self.in_flight += change
            self.most_in_flight = max(self.most_in_flight, self.in_flight)


class _Forwarder(Handler):
    def answer(self):
        body, fault = self.read_body(), self.server.next_fault(self.path)
        self.server.count(+1)
        time.sleep(self.server.delay)
        self.server.count(-1)
        if fault == "hang":
            self.rfile.read(1)  # until the client hangs up
        if fault in ("hang", "down"):
            self.close_connection = True
        elif fault == "swallow":
            self.reply(200, b"{}")
        elif isinstance(fault, int):
            self.reply(fault, b"injected failure", {"Content-Type": "text/plain"})
        else:
            status, content = self._forward(body)
            self.reply(502 if fault == "lose_answer" else status, content)

    def _forward(self, body):
        connection = http.client.HTTPConnection(self.server.upstream)
        try:
            headers = {**self.headers, "Host": self.server.upstream, "Accept-Encoding": "identity"}
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
