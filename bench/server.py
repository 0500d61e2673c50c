"""Answer after a bad request, in the same process and in a new one, for run.py: `server.py server FAULTS`.

The new process, `server.py restarted FOLDER`, runs without unstick and loads the model from that folder.
"""

import os
import subprocess
import sys
import tempfile
import time

import torch
import transformers  # type: ignore[import-not-found, unused-ignore]
from llama import DEVICE, VOCABULARY, random_model
from training import SETTLE_S

PROMPT = list(range(3, 19))
BAD_PROMPT = [*PROMPT[:-1], VOCABULARY + 1000]


def answer(model: transformers.LlamaForCausalLM, prompt: list[int]) -> int:
    """Only the first token, since the later ones cost both sides the same."""
    tokens = torch.tensor([prompt], device=DEVICE)
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=1, do_sample=False, pad_token_id=0
    )
    return int(output[0, -1])


def time_fault_and_answer(model: transformers.LlamaForCausalLM) -> float:
    expected = answer(model, PROMPT)
    time.sleep(SETTLE_S)
    start = time.monotonic()
    try:
        answer(model, BAD_PROMPT)
    except RuntimeError as error:
        if "device-side assert" not in str(error):
            raise
    else:
        sys.exit("expected a device-side assert")
    if (token := answer(model, PROMPT)) != expected:
        sys.exit(f"the answer changed from {expected} to {token}")
    return time.monotonic() - start


def serve(faults: int) -> None:
    model = random_model()
    for _ in range(faults):
        print("recover", time_fault_and_answer(model), flush=True)
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        plain["BENCH_STARTED"] = str(time.monotonic())
        subprocess.run([sys.executable, __file__, "restarted", folder], env=plain, check=True)


def restart(folder: str) -> None:
    answer(transformers.LlamaForCausalLM.from_pretrained(folder).to(DEVICE, torch.bfloat16), PROMPT)
    print("restarted", time.monotonic() - float(os.environ["BENCH_STARTED"]))


def main() -> None:
    workload, argument = sys.argv[1:]
    if workload == "restarted":
        restart(argument)
    else:
        serve(int(argument))


if __name__ == "__main__":
    main()
