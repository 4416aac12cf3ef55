"""Lets validation data choose how strongly a method acts, with plain training as the fallback.

A first stage trains a network for each candidate strength, side by side. The main network then
trains at the choice. Choosing reads the classes alone, and never an attribute.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.methods.stage import MAIN, Evidence, Examples, Guide, Stage

# The networks to train, each with its strength, given a batch.
Strengths = Mapping[str, Callable[[Examples], jax.Array | float]]


def _fixed(strength: float) -> Callable[[Examples], float]:
    return lambda batch: strength


def _best_or_first(hits: np.ndarray, strata: np.ndarray) -> tuple[int, np.ndarray]:
    """Of candidates' hits [S, N]: the best if it clearly beats the first, and all their scores.

    A score is the mean of the strata's accuracies. Clearly means by more than one standard error
    of the paired difference.
    """
    parts = [hits[:, strata == stratum].astype(float) for stratum in np.unique(strata)]
    scores = np.mean([part.mean(axis=1) for part in parts], axis=0)
    best = int(scores.argmax())
    variance = sum((part[best] - part[0]).var() / part.shape[1] for part in parts)
    is_clear = scores[best] - scores[0] > np.sqrt(variance) / len(parts)
    return best if is_clear else 0, scores


def choosing(
    config: ConfigDict,
    stage_for: Callable[[Strengths], Stage],
    candidates: Sequence[float],
    by_class: bool = True,
) -> Stage:
    """A method whose strength is chosen on validation data.

    Args:
        config: the run's.
        stage_for: makes the stage that trains each of the named networks at its strength.
        candidates: the strengths to try. The lowest is the fallback, and 0 must mean ERM.
        by_class: the classes count equally in the validation accuracy.

    Returns:
        The method's last stage.
    """
    strengths = sorted(set(candidates))
    networks = {f"candidate{index + 1}": _fixed(value) for index, value in enumerate(strengths)}

    def guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
        labels = validation.labels
        hits = np.stack([validation.logits(name).argmax(axis=1) == labels for name in networks])
        index, scores = _best_or_first(hits, labels * by_class)
        tried = ", ".join(f"{x:.1%} at {s:g}" for s, x in zip(strengths, scores, strict=True))
        chosen = strengths[index]
        note = (
            f"Validation chose the strength {chosen:g}"
            f"{', which is ERM' if chosen == 0 else ''}. The "
            f"{'class-balanced ' if by_class else ''}validation accuracy was {tried}."
        )
        return Guide(np.full(len(train.labels), chosen, np.float32), warning=note)

    first = stage_for(networks)
    first = dataclasses.replace(
        first, name="strengths", steps=config.train.steps, intact=(*first.intact, *networks)
    )
    last = stage_for({MAIN: lambda batch: batch.marks[0]})
    return dataclasses.replace(last, previous=first, guide=guide, chooses_on_validation=True)
