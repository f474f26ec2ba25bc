"""The search as a task for the training loop."""

from typing import Any

from torch import Tensor

from proxyless_cli.config import OptimizerConfig
from proxyless_cli.data.dataset import Loaders
from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.spaces.space import Choices
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.learner import Learner
from proxyless_cli.training.loop import Phase, Step
from proxyless_cli.training.retraining import (
    CALIBRATION_IMAGES,
    QUICK_CALIBRATION_IMAGES,
    calibrate,
)
from proxyless_cli.training.scoring import Score, score

WARMUP, SEARCH = "warm-up", "search"


class SearchTask:
    def __init__(
        self, algorithm: Algorithm, loaders: Loaders, config: OptimizerConfig, compute: Compute
    ) -> None:
        self.algorithm, self._loaders, self._compute = algorithm, loaders, compute
        self.learner = Learner(algorithm.supernet.network, config, compute)
        self.learner.teacher = algorithm.supernet.teacher

    def step(self, step: Step) -> dict[str, Tensor]:
        algorithm, config = self.algorithm, self.algorithm.config
        searching = step.phase.name == SEARCH
        algorithm.route(step.rng("paths"), step.progress if searching else 0.0)
        batch = self._loaders.train.random(step.stream("train"), step.number)
        metrics = self.learner.step(
            batch, step.progress, config.weight_lr_factor if searching else 1
        )
        number, remainder = divmod(step.number + 1, config.every)
        if searching and algorithm.trains_alphas and not remainder:
            # The limit is on the network that would be derived. Steering the mean leaves that one
            # far below it, since a skip outvotes any one of the blocks that share the rest.
            algorithm.objective.steer(algorithm.alphas.leaders(), step.phase.steps // config.every)
            algorithm.update(
                self._loaders.val.random(step.stream("val"), number), step.rng("gates")
            )
        return metrics

    def validate(self, choices: Choices, calibration_images: int = CALIBRATION_IMAGES) -> Score:
        """One path's score. The supernet's BatchNorm statistics mix all paths, so are redone."""
        supernet = self.algorithm.supernet
        supernet.select(choices)
        calibrate(supernet.network, self._loaders, self._compute, calibration_images)
        return score(supernet.network, self._loaders.val, self._compute)

    def evaluate(self, phase: Phase) -> dict[str, Any]:
        if phase.name == WARMUP or not self.algorithm.trains_alphas:
            return {}
        probabilities = self.algorithm.alphas.probabilities()
        likeliest = tuple(probabilities.argmax(axis=1).tolist())
        result = self.validate(likeliest, QUICK_CALIBRATION_IMAGES)
        row: dict[str, Any] = {"val_loss": result.loss, "val_top1": result.top1}
        for term in self.algorithm.objective.terms:
            row[f"expected_{term.name}"] = term.costs.expected(probabilities)
            row[f"derived_{term.name}"] = term.costs.total(likeliest)
            row["lambda2" if term.name == "ms" else f"weight_{term.name}"] = term.weight
        slots = zip(probabilities.round(4), self.algorithm.valid, strict=True)
        return row | {"probabilities": [slot[valid].tolist() for slot, valid in slots]}

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner.state_dict(),
            "algorithm": self.algorithm.state_dict(),
            "objective": self.algorithm.objective.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A shared warm-up has only the learner's part."""
        self.learner.load_state_dict(state["learner"])
        if "algorithm" in state:
            self.algorithm.load_state_dict(state["algorithm"])
            self.algorithm.objective.load_state_dict(state["objective"])
