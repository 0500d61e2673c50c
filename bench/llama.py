"""Decode with a small Llama, for run.py: `llama.py llama_tokens TOKENS_A_TURN`.

Each turn decodes eagerly, and then by replaying a CUDA graph of the same step.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import transformers  # type: ignore[import-not-found, unused-ignore]
from training import SETTLE_S

DEVICE = "cuda"
VOCABULARY, MAX_LENGTH = 49_152, 64


def random_model() -> transformers.LlamaForCausalLM:
    """The weights are seeded and random, so that nothing is downloaded."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=12,
        num_attention_heads=8,
        num_key_value_heads=4,
        max_position_embeddings=MAX_LENGTH,
    )
    return transformers.LlamaForCausalLM(config).to(DEVICE, torch.bfloat16).eval()


class Decoder:
    """A static cache keeps its position on the GPU, so a step needs nothing from the host."""

    def __init__(self) -> None:
        self.model = random_model()
        self.cache = transformers.StaticCache(self.model.config, max_cache_len=MAX_LENGTH)
        self.token = torch.ones((1, 1), dtype=torch.long, device=DEVICE)

    def step(self) -> None:
        self.token.copy_(self.model(self.token, past_key_values=self.cache).logits.argmax(dim=-1))

    def capture(self) -> torch.cuda.CUDAGraph:
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            self.step()  # The first allocates the cache, so it has other kernels than the later ones.
            self.step()
        torch.cuda.current_stream().wait_stream(warm_up)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph

    def seconds_a_token(self, step: Callable[[], None], tokens: int) -> float:
        """The median ignores a first token that finds the GPU and the caches in another process's hands."""
        self.cache.reset()
        times = []
        for _ in range(tokens):
            start = time.monotonic()
            step()
            self.token.item()  # A server reads each token, to send it and to know when to stop.
            times.append(time.monotonic() - start)
        if (length := int(self.cache.get_seq_length())) != tokens:
            sys.exit(f"the cache holds {length} tokens, with {tokens} due")
        return statistics.median(times)


def main() -> None:
    tokens = int(sys.argv[2])
    torch.set_grad_enabled(False)
    decoder = Decoder()
    graph = decoder.capture()

    def take_turn() -> list[object]:
        eager, replayed = (decoder.seconds_a_token(step, tokens) for step in (decoder.step, graph.replay))
        return ["eager", eager, "graph", replayed]

    take_turn()
    time.sleep(SETTLE_S)
    print("ready", flush=True)
    for _ in sys.stdin:
        print(*take_turn(), flush=True)


if __name__ == "__main__":
    main()
