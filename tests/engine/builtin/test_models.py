import pytest
import torch

from specview.engine.builtin.models import layer, products
from specview.engine.builtin.models.threads import threads_for
from specview.sessions.model.settings import NO_DRAFTER
from tests.engine.builtin.tiny import generated, loaded, rounds_of, tokens_of


@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e4])
def test_the_fastest_product_is_as_exact_as_float32(saved_as, size):
    random = torch.Generator().manual_seed(0)
    weight = (size * torch.randn(70, 96, generator=random)).to(saved_as).float()
    bias, x = size * torch.randn(70, generator=random), torch.randn(5, 96, generator=random)
    exact = torch.nn.functional.linear(x.double(), weight.double(), bias.double())
    assert (products.fastest_product(weight, bias)(x) - exact).norm() < 1e-6 * exact.norm()


def test_weights_that_need_32_bits_are_never_stored_in_16():
    assert products.half_stored(torch.full((4, 4), 1 + 2**-20), None) is None


def test_a_build_of_torch_without_the_kernels_uses_linear(monkeypatch):
    def missing(weight, bias):
        raise RuntimeError("no such engine")

    monkeypatch.setattr(products, "half_stored", missing)
    monkeypatch.setattr(products, "prepacked", lambda weight, bias: torch.zeros_like)
    assert products.fastest_product(2 * torch.eye(3), None)(torch.ones(1, 3)).tolist() == [[2] * 3]


def test_a_lean_pass_that_disagrees_with_transformers_is_not_used(target, monkeypatch):
    monkeypatch.setattr(layer, "silu", torch.relu)
    engine = loaded(target)
    assert engine.ready.details["forward pass"] == "transformers"
    assert tokens_of(rounds_of(engine, [NO_DRAFTER], 8)) == generated(target, 8)


@pytest.mark.parametrize(
    ("free_cores", "most", "threads"), [(1.9, 2, 2), (1.2, 2, 1), (0.2, 2, 1), (15.0, 8, 8)]
)
def test_threads_follow_the_free_cores(free_cores, most, threads):
    assert threads_for(free_cores, most) == threads
