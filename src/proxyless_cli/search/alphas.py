"""The architecture parameters, on the host: sampling from them never waits for the device."""

import math

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp, softmax

_BETA2 = 0.999
_EPSILON = 1e-8
# Adam's rate times the root of the number of steps. The paper's 1e-3 is for about 100,000.
_RATE_SCALE = 0.6
# Alphas closer than about this are tied.
_TIE = 0.1


def softmax_gradient(probabilities: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """dL/dalpha_i = sum_j dL/dp_j p_j (delta_ij - p_i), for each row."""
    return probabilities * (gradient - (probabilities * gradient).sum(axis=1, keepdims=True))


class Alphas:
    """Slots by candidates, with Adam (betas 0 and 0.999) counting steps for each entry."""

    def __init__(self, valid: np.ndarray, steps: int, lr: float | None) -> None:
        self.valid = valid
        self.values = np.zeros(valid.shape)
        self._lr = lr or _RATE_SCALE / math.sqrt(max(steps, 1))
        self._squares = np.zeros(valid.shape)
        self._counts = np.zeros(valid.shape)

    def logits(self, among: np.ndarray | None = None) -> np.ndarray:
        return np.where(self.valid if among is None else among, self.values, -np.inf)

    def probabilities(self, among: np.ndarray | None = None) -> np.ndarray:
        return softmax(self.logits(among), axis=1)

    def leaders(self) -> np.ndarray:
        """Nearly one-hot on each slot's most probable path, but smooth while there is a tie."""
        return softmax(self.logits() / _TIE, axis=1)

    def log_probabilities(self) -> np.ndarray:
        return log_softmax(self.logits(), axis=1)

    def descend(self, gradient: np.ndarray, among: np.ndarray) -> None:
        """Move only the entries in `among`, and keep the probability of every other entry."""
        mass = logsumexp(self.logits(among), axis=1, keepdims=True)
        self._counts[among] += 1
        self._squares[among] += (1 - _BETA2) * (gradient[among] ** 2 - self._squares[among])
        spread = np.sqrt(self._squares[among] / (1 - _BETA2 ** self._counts[among]))
        self.values[among] -= self._lr * gradient[among] / (spread + _EPSILON)
        self.values += among * (mass - logsumexp(self.logits(among), axis=1, keepdims=True))

    def state_dict(self) -> dict[str, torch.Tensor]:
        arrays = {"values": self.values, "squares": self._squares, "counts": self._counts}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
