"""Runs the example server, whose path is the argument, with four clients of which one sends bad requests."""

import json
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import torch
from common import gpu, moved

example = runpy.run_path(sys.argv[1])
REQUESTS, BAD_AT = 40, (5, 6, 25)


def load_simulated_model():
    with gpu.this_thread():
        model = moved(torch.nn.Sequential(torch.nn.Embedding(1000, 4), torch.nn.Linear(4, 4)))

    def embed(ids):
        with gpu.this_thread(), torch.no_grad():
            return gpu.download(model(gpu.upload(torch.tensor(ids))).mean(0)).tolist()

    return embed


server = example["make_server"]((example["load_model"] if gpu.TYPE == "cuda" else load_simulated_model)(), 0)
threading.Thread(target=server.serve_forever).start()


def ask(method, path, value=None):
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, value and json.dumps(value))
    response = connection.getresponse()
    return response.status, json.load(response)


def be_a_client(client):
    for number in range(REQUESTS):
        if client == 0 and number in BAD_AT:
            status, text = ask("POST", "/embed", [1, 9999])
            assert (status, "CUDA_ERROR_ASSERT" in text) == (422, True), (status, text)
        got = ask("POST", "/embed", [client, 7])
        assert got == wanted[client], got
        assert ask("GET", "/healthz")[0] == 200


try:
    wanted = [ask("POST", "/embed", [client, 7]) for client in range(4)]
    assert {status for status, _ in wanted} == {200}, wanted
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(be_a_client, range(4)))
    assert ask("POST", "/embed", {"ids": 1})[0] == 400
finally:
    server.shutdown()
