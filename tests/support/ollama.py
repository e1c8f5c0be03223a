"""An Ollama server of our own, on a free local port and with its own home."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass

from .program import ROOT, THREADS, run_tool


@dataclass
class Ollama:
    program: str
    variables: dict

    def create(self, name, folder):
        run_tool([self.program, "create", name, "-f", "Modelfile"], env=self.variables, cwd=folder)

    def ask(self, route, **request):
        address = f"http://{self.variables['OLLAMA_HOST']}/api/{route}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address, json.dumps(request).encode() if request else None, timeout=300) as reply:
            return json.load(reply)

    def chat(self, name, messages, **request):
        options = {"temperature": 0, "num_predict": 200, "num_thread": THREADS, "num_ctx": 512}
        return self.ask("chat", model=name, messages=messages, stream=False, options=options, **request)

    def prompt(self, name, messages):
        """The text that the template makes of a conversation."""
        return self.chat(name, messages, _debug_render_only=True)["_debug_info"]["rendered_template"]


@contextlib.contextmanager
def serve(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    prefix = run_tool([ROOT / "scripts/env", "ollama"]).stdout.strip()
    variables = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    ollama = Ollama(f"{prefix}/bin/ollama", variables)
    with (
        open(home / "ollama.log", "w") as log,
        subprocess.Popen(
            [ollama.program, "serve"], env=os.environ | variables, stdout=log, stderr=log
        ) as server,
    ):
        try:
            while not _answers(ollama):
                assert server.poll() is None, (home / "ollama.log").read_text()
                time.sleep(0.1)
            yield ollama
        finally:
            server.terminate()


def _answers(ollama):
    with contextlib.suppress(OSError):
        return ollama.ask("version")
