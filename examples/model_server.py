"""A threaded model server in which a request that faults on the GPU fails alone.

    python model_server.py 8000
    curl localhost:8000/embed -d '[1, 2, 3]'      # 200
    curl localhost:8000/embed -d '[1, 2, 9999]'   # 422: the id is out of range, and a kernel asserts
    curl localhost:8000/healthz

A fault takes the work of every request in flight. Those are retried, and their clients never know.
"""

import unstick  # Before anything that loads CUDA.

# isort: split
import json
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

WORDS, WIDTH = 1000, 64
MOST_TRIES = 20
MOST_BYTES = 1 << 16

Embed = Callable[[list[int]], object]


def load_model() -> Embed:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), torch.nn.Linear(WIDTH, WIDTH)).cuda()
    unstick.seal(model)

    def embed(ids: list[int]) -> object:
        with torch.no_grad():
            return model(torch.tensor(ids).cuda()).mean(0).tolist()

    return embed


def answer(embed: Embed, ids: list[int]) -> tuple[HTTPStatus, object]:
    for _ in range(MOST_TRIES):
        try:
            with unstick.attempt(deadline=2):
                return HTTPStatus.OK, embed(ids)
        except (unstick.Fault, unstick.Timeout) as failure:
            if unstick.health().state == "stuck":
                break
            if not failure.collateral:
                return HTTPStatus.UNPROCESSABLE_ENTITY, str(failure)
    return HTTPStatus.SERVICE_UNAVAILABLE, "the GPU is not usable now"


def is_request(ids: object) -> bool:
    return (
        isinstance(ids, list) and bool(ids) and all(type(each) is int and abs(each) < 2**63 for each in ids)
    )


def make_server(embed: Embed, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def reply(self, status: HTTPStatus, value: object) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def do_GET(self) -> None:
            if self.path != "/healthz":
                return self.reply(HTTPStatus.NOT_FOUND, "try /healthz, or POST to /embed")
            # During a recovery requests only wait, so that is no reason for a restart.
            state = unstick.health().state
            self.reply(
                HTTPStatus.OK if state in ("ready", "recovering") else HTTPStatus.SERVICE_UNAVAILABLE, state
            )

        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                ids = json.loads(self.rfile.read(size)) if 0 < size <= MOST_BYTES else None
            except (ValueError, RecursionError):
                ids = None
            if ids is None or not is_request(ids):
                return self.reply(HTTPStatus.BAD_REQUEST, "send a JSON list of ids, in 64 KiB at most")
            self.reply(*answer(embed, ids))

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server(load_model(), int(sys.argv[1]) if len(sys.argv) > 1 else 8000).serve_forever()
