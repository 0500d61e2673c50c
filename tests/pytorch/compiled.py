"""The hooks neither break a compiled training step, nor are compiled away."""

import unittest

import torch
from common import gpu

# The compiler won't run under the simulated GPU's mode, so only the hooks' waits are looked at.
calls = []
gpu.upload(torch.zeros(1))
torch.Tensor.get_device = lambda _: 0
gpu.stream.synchronize = lambda: calls.append("wait")


def train(compile_step):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    optimiser = torch.optim.Adam(model.parameters())

    @compile_step
    def step(given):
        optimiser.zero_grad()
        model(given).square().sum().backward()
        optimiser.step()

    calls.clear()
    for _ in range(3):
        step(torch.ones(4))
    return model.weight.detach(), list(calls)


train(lambda step: step)  # Until a thread's first step, a pass waits twice.
plain, waits = train(lambda step: step)
compiled, compiled_waits = train(torch.compile(backend="eager"))
torch.testing.assert_close(compiled, plain)
assert compiled_waits == waits == ["wait"] * 6, (compiled_waits, waits)


class Signs(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for each in self.param_groups[0]["params"]:
            each.sub_(each.grad.sign())


weight = torch.zeros(2, requires_grad=True)
weight.grad = torch.ones(2)
signs = Signs([weight], {})
torch.compile(lambda: signs.step(), backend="eager", fullgraph=True)()
assert weight.tolist() == [-1, -1], weight

# Nothing shows whether a fault came during such a step.
gpu.fault()
with unittest.TestCase().assertRaises(RuntimeError):
    gpu.synchronize()
with unittest.TestCase().assertRaisesRegex(RuntimeError, "half updated"):
    weight.tolist()
