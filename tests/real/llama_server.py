"""A threaded HTTP server for a small Llama. A request is a list of token ids, which nothing checks."""

import json
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM, StaticCache

DEVICE = "cuda"
VOCABULARY, NEW_TOKENS, MAX_LENGTH = 512, 4, 64

Answer = dict[str, list]
Completer = Callable[[list[int]], Answer]


def load_model() -> LlamaForCausalLM:
    """The weights are seeded and random, so that nothing is downloaded."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=MAX_LENGTH,
    )
    return LlamaForCausalLM(config).to(DEVICE, torch.bfloat16).eval()


def generate(model: LlamaForCausalLM, prompt: list[int], **options: object) -> Answer:
    tokens = torch.tensor([prompt], device=DEVICE)
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    return {
        "tokens": output.sequences[0, len(prompt) :].tolist(),
        "log_probabilities": torch.cat(output.logits).log_softmax(dim=-1).amax(dim=-1).tolist(),
    }


@contextmanager
def eager_completer() -> Iterator[Completer]:
    """Each request runs the model on its own thread."""
    model = load_model()
    yield lambda prompt: generate(model, prompt)


@contextmanager
def compiled_completer() -> Iterator[Completer]:
    """One worker runs the model with one cache, because the compiler's CUDA graphs are tied to both."""
    model = load_model()
    cache = StaticCache(model.config, max_cache_len=MAX_LENGTH)
    compile_config = CompileConfig(mode="reduce-overhead", fullgraph=True)

    def complete(prompt: list[int]) -> Answer:
        cache.reset()
        return generate(model, prompt, past_key_values=cache, compile_config=compile_config)

    with ThreadPoolExecutor(max_workers=1) as worker:
        yield lambda prompt: worker.submit(complete, prompt).result()


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_POST(self) -> None:
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = HTTPStatus.OK, self.server.complete(prompt)
        except RuntimeError as error:
            traceback.print_exc()
            status, answer = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": str(error)}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    daemon_threads = False  # Closing the server then joins them, so that none is in PyTorch at exit.

    def __init__(self, complete: Completer) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.complete = complete


@contextmanager
def serving(compiled: bool) -> Iterator[tuple[str, int]]:
    """Serve in the background on a free port of the loopback interface, and give the address."""
    with compiled_completer() if compiled else eager_completer() as complete, Server(complete) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()
