import pytest
import torch
from helpers import QUICK_PROFILE, TINY, run

from benchmarks.steps import prepare
from proxyless_cli.search.task import WARMUP
from proxyless_cli.training.loop import Phase, Step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = "trainer.accelerator=cuda"


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("algorithm", ["gradient", "reinforce", "darts", "one_shot"])
def test_a_network_is_searched_and_trained_on_cuda_and_runs_on_cpu(algorithm, precision):
    compute = [CUDA, f"trainer.precision={precision}"]
    run("search", "s", *TINY, *compute, "hardware=flops", f"algorithm={algorithm}")
    on_cuda = run("retrain", "r", "arch=s", *compute, "data.samples=null", "epochs=6")["top1"]
    assert on_cuda > 70
    assert run("evaluate", "e", "model=r", "trainer.accelerator=cpu")["top1"] == pytest.approx(
        on_cuda, abs=3
    )


def test_a_weight_step_never_waits_for_the_device():
    _, stepper = prepare("product", "search", CUDA, "data.resolution=32")
    steps = [Step(Phase(WARMUP, 1, 4), (0,), number) for number in range(4)]
    stepper(steps[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper(step)["train_loss"] for step in steps[1:]]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_the_gpu_is_profiled_and_a_winner_measured():
    result = run("search", "s", *TINY, CUDA, "hardware=gpu", *QUICK_PROFILE)
    assert result["measured_ms"] == pytest.approx(result["predicted_ms"], rel=0.3)
