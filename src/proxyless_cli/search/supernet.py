"""Every candidate of a space in one network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyless_cli import team
from proxyless_cli.architecture.weights import copy_weights
from proxyless_cli.data.augment import to_device
from proxyless_cli.data.batches import Batch
from proxyless_cli.ops.choice import MixedOp, Path
from proxyless_cli.ops.sharing import share_weights
from proxyless_cli.spaces.space import Sample, SearchSpace
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import FeatureTeacher, Teacher
from proxyless_cli.training.scoring import inference


def _selected_modules(module: nn.Module) -> Iterator[nn.Module]:
    yield module
    children = list(module.children())
    if isinstance(module, MixedOp):
        children = [module.candidates[path.candidate] for path in module.paths]
    for child in children:
        yield from _selected_modules(child)


class Supernet:
    def __init__(
        self,
        space: SearchSpace,
        compute: Compute,
        shared: bool = False,
        images: Sample | None = None,
        fit: bool = True,
    ) -> None:
        """A space may use `images` for a teacher and, with `fit`, for its starting weights."""
        self.space, self._compute = space, compute
        self.network = space.initialize(
            space.template.build(), images if fit else None, compute.uses_kernels
        )
        self.teacher: Teacher | None = None
        if images and (layers := space.teacher_layers(images)):
            self.teacher = FeatureTeacher(layers, self.network, compute)
        if shared:
            share_weights(self.network)
        compute.prepare(self.network)
        self._slots = [module for module in self.network.modules() if isinstance(module, MixedOp)]
        self._parameters = list(self.network.parameters())

    def select(self, choices: Sequence[int]) -> None:
        """Run one candidate in each slot."""
        for slot, choice in zip(self._slots, choices, strict=True):
            slot.paths = [Path(choice)]

    def extract(self, choices: Sequence[int]) -> nn.Module:
        """One path as a network of its own, with the supernet's weights."""
        architecture = self.space.architecture(choices)
        self.select(choices)
        with inference(self.network, self._compute):
            # Candidates that share weights pick them up when they run.
            self.network(torch.zeros(1, *architecture.input_shape, device=self._compute.device))
        network = architecture.build()
        copy_weights(network, _selected_modules(self.network))
        return network

    def mix(self, gates: np.ndarray, running: np.ndarray, differentiable: bool = False) -> Tensor:
        """Run the `running` candidates, each times its gate. Both are slots by candidates."""
        tensor = to_device(gates.astype(np.float32), self._compute.device)
        tensor.requires_grad_(differentiable)
        rows, columns = running.nonzero()
        # One unbind, and not an indexing for each gate, keeps the backward pass to one node.
        scalars = tensor.flatten().unbind()
        for slot in self._slots:
            slot.paths = []
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            gate = scalars[row * gates.shape[1] + column]
            self._slots[row].paths.append(Path(column, gate, active=bool(gates[row, column])))
        return tensor

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        for parameter in self._parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self._parameters:
                parameter.requires_grad = True

    def gate_gradient(self, gates: np.ndarray, running: np.ndarray, batch: Batch) -> np.ndarray:
        """dL/dg, with no weight gradient computed. It is zero for the zero operation."""
        tensor = self.mix(gates, running, differentiable=True)
        with self._frozen():
            with self._compute.autocast():
                logits = self.network(batch.images)
                loss = functional.cross_entropy(logits, batch.labels)
                loss = self.teacher.taught(loss, batch.images, logits) if self.teacher else loss
            (gradient,) = torch.autograd.grad(loss, tensor)
        return team.mean(gradient).cpu().double().numpy()

    def accuracy(self, choices: Sequence[int], batch: Batch) -> Tensor:
        """From 0 to 1, with the batch's own BatchNorm statistics, as those of no path are kept."""
        self.select(choices)
        with torch.no_grad(), self._compute.autocast():
            correct = self.network(batch.images).argmax(dim=1) == batch.labels
        return team.mean(correct.float().mean())
