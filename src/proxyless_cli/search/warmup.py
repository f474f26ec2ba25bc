"""The warm-up depends on neither latency nor limits, so the jobs of a sweep share it."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from proxyless_cli import cores, team
from proxyless_cli.storage import fingerprint
from proxyless_cli.terminal import say
from proxyless_cli.training.checkpoint import load_checkpoint, save_checkpoint
from proxyless_cli.training.loop import Loop, Phase

# Inputs that act only after the warm-up. Anything not listed keeps two jobs from sharing.
_LATER = ("lambda2", "budget_ms", "max_params", "max_macs", "epochs", "hardware.", "algorithm.")


def warm_up(
    loop: Loop, phase: Phase, sweep: Path | None, kind: str, inputs: dict[str, Any]
) -> None:
    if sweep is None or loop.finished(phase):
        loop.run(phase)
        return
    relevant = {key: value for key, value in inputs.items() if not key.startswith(_LATER)}
    shared = sweep / f"warmup-{fingerprint(kind, relevant)}.pt"
    with cores.one_at_a_time(shared) if team.leads() else nullcontext():
        if state := team.from_leader(lambda: shared.exists() and load_checkpoint(shared)):
            say("Using the warm-up of another job of this sweep.")
            loop.load_state_dict(state)
        else:
            loop.run(phase)
            own = loop.state_dict()
            own["task"] = {"learner": own["task"]["learner"]}
            team.from_leader(lambda: save_checkpoint(shared, own))
