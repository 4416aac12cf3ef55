"""L-BFGS with a preconditioner that is renewed along the way, which libraries' versions lack."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

Head = Any  # an array of NumPy or of JAX, as the problem prefers
Preconditioner = Callable[[Head], Head]  # a gradient over the curvature

_HISTORY = 10
_MOST_STEPS = 1000
_MOST_RETREATS = 12  # of one step, each to a third of its length
# Once the loss is below this share of what it was at the last renewal, the curvature is outdated.
_OUTDATED = 0.7
# Times the gradient's length. Along a unit that few examples activate, the loss is flat until it
# suddenly rises, and an undamped step would go far past that point.
_DAMPING = 0.02


class Problem(Protocol):
    """A convex loss that is never negative."""

    tolerance: float  # of the loss above its minimum
    renewal_steps: float  # that a preconditioner serves, or a fifth of them once it is outdated

    def loss_and_gradient(self, head: Head) -> tuple[float, Head]: ...

    def preconditioner(self, head: Head, damping: float) -> Preconditioner:
        """At the head that was evaluated last, with `damping` added to the curvature."""

    def dot(self, left: Head, right: Head) -> float: ...


class _Secant(NamedTuple):
    move: Head
    change: Head  # of the gradient
    product: float  # of the two


def _step(
    problem: Problem,
    gradient: Head,
    history: Sequence[_Secant],
    precondition: Preconditioner,
    scale: float,
) -> Head:
    step, weights = gradient, []
    for move, change, product in reversed(history):
        weights.append(problem.dot(move, step) / product)
        step = step - weights[-1] * change
    step = scale * precondition(step)
    for (move, change, product), weight in zip(history, reversed(weights), strict=True):
        step = step + (weight - problem.dot(change, step) / product) * move
    return step


def minimize(problem: Problem, head: Head) -> tuple[Head, float]:
    """The best head from this start, and an estimate of how far its loss is above the minimum."""
    loss, gradient = problem.loss_and_gradient(head)
    history: collections.deque[_Secant] = collections.deque(maxlen=_HISTORY)

    def renew() -> tuple[Preconditioner, float, int]:
        damping = _DAMPING * problem.dot(gradient, gradient) ** 0.5
        return problem.preconditioner(head, damping), loss, 0

    (precondition, renewed_at, age), scale = renew(), 1.0
    for count in range(_MOST_STEPS):
        step = _step(problem, gradient, history, precondition, scale)
        slope = problem.dot(gradient, step)
        gap, is_outdated = slope / (2 * scale), loss < _OUTDATED * renewed_at
        if gap < problem.tolerance and not is_outdated:
            return head - step, gap
        if gap < problem.tolerance or age >= problem.renewal_steps / (5 if is_outdated else 1):
            precondition, renewed_at, age = renew()
            if is_outdated:
                history.clear()
            continue
        distance = min(1.0, 2 * loss / slope)  # No parabola may dip below a loss of 0.
        for _ in range(_MOST_RETREATS):
            moved = head - distance * step
            new_loss, new_gradient = problem.loss_and_gradient(moved)
            # Rounding can hide a fall in the loss. A convex one that still slopes down has fallen.
            if new_loss < loss or problem.dot(new_gradient, step) > 0:
                break
            distance /= 3
        else:
            break
        move, change = moved - head, new_gradient - gradient
        # The first step goes too far to say anything of the curvature where it ends.
        if count and (product := problem.dot(move, change)) > 0:
            history.append(_Secant(move, change, product))
            # Halfway to the scale at which this step would have had the best length.
            scale = min(1.0, scale * (slope * distance**2 / product) ** 0.5)
        head, loss, gradient, age = moved, new_loss, new_gradient, age + 1
    return head, gap
