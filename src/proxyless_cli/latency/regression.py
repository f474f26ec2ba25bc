"""A linear model of a block's latency, with no negative term, for shapes that a table lacks."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Block


class UnpricedError(UserError):
    """A block has a kind of layer that the profile never saw."""


def features(subject: Block | Architecture) -> Counter[str]:
    """The work of each kind of layer, the memory that it touches, and an intercept a block."""
    terms: Counter[str] = Counter()
    if isinstance(subject, Architecture):
        return sum(map(features, subject.blocks), terms)
    for part in subject.op.parts(subject.shape):
        terms[f"work.{part.kind}"] += part.macs or part.outputs
        # Memory terms are shared, so that a kind seen only once still scales with its size.
        family = "depthwise" if part.kind.startswith("depthwise") else "other"
        terms[f"inputs.{family}"] += part.inputs
        terms[f"outputs.{family}"] += part.outputs
        terms["weights"] += part.params
        terms["intercept"] = 1
    return +terms


@dataclass(frozen=True)
class Regression:
    coefficients: dict[str, float]

    @classmethod
    def fit(cls, table: dict[Block, float] | dict[Architecture, float]) -> "Regression":
        """Minimises relative error, so that small blocks count as much as large ones."""
        rows = [features(subject) for subject in table]
        names = sorted({name for row in rows for name in row})
        ms = np.array(list(table.values()))
        # A block that costs next to nothing would otherwise outweigh all the others.
        weights = 1 / np.maximum(ms, 0.05 * np.median(ms) + 1e-9)
        design = np.array([[row[name] for name in names] for row in rows]) * weights[:, None]
        scale = np.linalg.norm(design, axis=0)
        solution = nnls(design / scale, ms * weights, maxiter=100 * len(names))[0] / scale
        return cls(dict(zip(names, solution.tolist(), strict=True)))

    def predict(self, block: Block) -> float:
        terms = features(block)
        for name in terms:
            if name.startswith("work.") and name not in self.coefficients and name != _MINOR:
                raise UnpricedError(
                    f"The latency profile has never seen a {name.removeprefix('work.')} layer, "
                    f"which {block.op.label(block.shape)} on {block.shape} needs. "
                    "Use a profile of this space, or hardware=cpu or hardware=flops."
                )
        return sum(self.coefficients.get(name, 0) * value for name, value in terms.items())


# Additions and global pooling: the memory terms price them well enough.
_MINOR = "work.elementwise"


def held_out_error_pct(table: dict[Block, float], groups: dict[Block, object]) -> float | None:
    """Mean relative error when each group of blocks is left out in turn.

    A block whose kind of layer occurs in no other group cannot be predicted, and is not counted.
    """
    errors = []
    for group in dict.fromkeys(groups.values()):
        rest = {block: ms for block, ms in table.items() if groups[block] != group}
        fit = Regression.fit(rest) if rest else Regression({})
        for block in (block for block in table if block not in rest):
            if all(name in fit.coefficients for name in features(block)):
                errors.append(abs(fit.predict(block) / table[block] - 1))
    return 100 * float(np.mean(errors)) if errors else None
