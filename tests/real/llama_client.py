"""Start llama_server.py, send it good requests one by one and then all at once, and print each answer.

With --fault, a request with a token out of range comes after the first few. Only that one may fail.
"""

import argparse
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection

from disturbance import ASSERT_TEXT, expect_error
from llama_server import VOCABULARY, Answer, serving
from torch_settings import expect_allocator_in_effect, expect_compiled_graphs

PROMPTS = [[3 + (37 * number + 11 * place) % 500 for place in range(16)] for number in range(4)]
BAD_PROMPT = [*PROMPTS[0][:-1], VOCABULARY + 1000]
# Each later group has prompts from before the bad request, and one that is new.
BEFORE, ONE_BY_ONE, AT_ONCE = (0, 1), (0, 2, 1), (0, 1, 2, 3)


def ask(address: tuple[str, int], prompt: list[int]) -> Answer:
    with closing(HTTPConnection(*address)) as connection:
        connection.request("POST", "/generate", json.dumps(prompt).encode())
        response = connection.getresponse()
        answer = json.load(response)
    if response.status != HTTPStatus.OK:
        raise RuntimeError(f"status {response.status}: {answer['error']}")
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiled", action="store_true", help="decode with torch.compile's CUDA graphs")
    parser.add_argument("--fault", action="store_true")
    arguments = parser.parse_args()

    with serving(arguments.compiled) as address:
        ask_server = partial(ask, address)
        answers = [ask_server(PROMPTS[number]) for number in BEFORE]
        if arguments.fault:
            expect_error(partial(ask_server, BAD_PROMPT), ASSERT_TEXT)
        answers += [ask_server(PROMPTS[number]) for number in ONE_BY_ONE]
        with ThreadPoolExecutor(len(AT_ONCE)) as clients:
            answers += clients.map(ask_server, [PROMPTS[number] for number in AT_ONCE])

    for number, answer in zip(BEFORE + ONE_BY_ONE + AT_ONCE, answers, strict=True):
        print(f"prompt {number}: {answer}")
        if not all(map(math.isfinite, answer["log_probabilities"])):
            sys.exit("expected finite log probabilities")
    expect_allocator_in_effect()
    if arguments.compiled:
        expect_compiled_graphs()


if __name__ == "__main__":
    main()
