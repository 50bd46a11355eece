"""Adam in the eigenbasis of each matrix's gradients, on its shorter side (one-sided SOAP).

In float32 on a CPU, it learns nearly as much in a step as Muon does, and the step is cheaper.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETA_1 = 0.9
BETA_2 = 0.97
REFRESH = 16  # steps between two eigendecompositions


class Soap(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        group = self.param_groups[0]
        for matrix in group["params"]:
            state = self.state[matrix]
            rows, columns = matrix.shape
            if rows >= columns:
                update = _update(matrix.grad.T, state).T
            else:
                update = _update(matrix.grad, state)
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"])


def _update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """What to take from a matrix with no more rows than columns, at a learning rate of 1."""
    if not state:
        size = len(gradient)
        state["step"] = 0
        state["basis"] = torch.eye(size)
        state["covariance"] = torch.zeros(size, size)
        # Adam's two moments, in that basis.
        state["mean"] = torch.zeros(gradient.shape)
        state["square"] = torch.zeros(gradient.shape)
    state["step"] += 1
    step = state["step"]

    # The basis changes fast at first. Later, every other gradient is enough to follow it.
    is_early = step < REFRESH
    if is_early or step % 2 == 0:
        state["covariance"].addmm_(gradient, gradient.T, beta=BETA_2**2)
    steps_between_refreshes = 2 if is_early else REFRESH
    if step % steps_between_refreshes == 1:
        _refresh_basis(state)

    rotated = state["basis"].T @ gradient
    mean = state["mean"].lerp_(rotated, 1 - BETA_1)
    square = state["square"].mul_(BETA_2).addcmul_(rotated, rotated, value=1 - BETA_2)
    nesterov = rotated.lerp_(mean, BETA_1)
    update = nesterov.div_(square.sqrt().add_(1e-12))
    bias_correction = (1 - BETA_2**step) ** 0.5
    return state["basis"] @ update.mul_(bias_correction)


def _refresh_basis(state: dict[str, Any]) -> None:
    """Takes the covariance's eigenvectors as the new basis, and moves Adam's moments into it."""
    covariance = state["covariance"] / (state["covariance"].trace() + 1e-30)
    basis = torch.linalg.eigh(covariance + 1e-9 * torch.eye(len(covariance))).eigenvectors
    rotation = basis.T @ state["basis"]
    state["basis"] = basis
    state["mean"] = rotation @ state["mean"]
    state["square"] = rotation**2 @ state["square"]
