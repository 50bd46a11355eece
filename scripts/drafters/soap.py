"""Adam in the eigenbasis of each matrix's gradients, on its shorter side (one-sided SOAP).

In float32 on a CPU, it learns nearly as much in a step as Muon does, and the step is cheaper.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9  # Adam's beta 1
MEMORY = 0.97  # and its beta 2
REFRESH = 16  # steps between two eigendecompositions


class Soap(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        group = self.param_groups[0]
        for matrix in group["params"]:
            tall = matrix.shape[0] >= matrix.shape[1]
            change = _change(matrix.grad.T if tall else matrix.grad, self.state[matrix])
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(change.T if tall else change, alpha=group["lr"])


def _change(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        size = len(gradient)
        state.update(step=0, basis=torch.eye(size), products=torch.zeros(size, size))
        state.update(mean=torch.zeros(gradient.shape), square=torch.zeros(gradient.shape))
    step = state["step"] = state["step"] + 1
    early = step < REFRESH
    if early or step % 2 == 0:
        state["products"].addmm_(gradient, gradient.T, beta=MEMORY**2)
    if step % (2 if early else REFRESH) == 1:
        products = state["products"] / (state["products"].trace() + 1e-30)
        basis = torch.linalg.eigh(products + 1e-9 * torch.eye(len(products))).eigenvectors
        turn = basis.T @ state["basis"]
        state.update(basis=basis, mean=turn @ state["mean"], square=turn**2 @ state["square"])
    turned = state["basis"].T @ gradient
    mean = state["mean"].lerp_(turned, 1 - MOMENTUM)
    square = state["square"].mul_(MEMORY).addcmul_(turned, turned, value=1 - MEMORY)
    change = turned.lerp_(mean, MOMENTUM).div_(square.sqrt().add_(1e-12))
    return state["basis"] @ change.mul_((1 - MEMORY**step) ** 0.5)
