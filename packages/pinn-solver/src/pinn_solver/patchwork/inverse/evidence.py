"""Linear regression whose smoothing the data choose.

The coefficients of a field are taken as random, with an amplitude and one of several spectra. Each
choice gives a Gaussian posterior, and its evidence: how likely it makes the data, whose noise is
found with it. The answer averages the posteriors by their evidence, and its error is their spread.
"""

import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

_AMPLITUDES = torch.logspace(-8, 22, 151, base=math.e, dtype=torch.float64)
"""Over the noise."""

_EXACT, _MISSED = 1e-4, 1e-3
"""Rows with no noise hold to the first share of the amplitude. A spectrum that must miss them by
the second is as unlikely as one standard error."""

_LEVEL = 30.0
"""The deviation of a level that rows with no noise fix, over the amplitude."""

_WIDE, _WIDEST = 3.0, 1e12
"""That of a step in a number with no prior, over 1 or the step that would explain all the misfit.
It keeps numbers in bounds that the data cannot tell apart."""

_DRAWS = 256


@attrs.frozen(eq=False)
class Regression:
    """`slopes` · step + `misfits` is noise of one size, and `exact` · (step, 1) is zero."""

    slopes: Tensor
    misfits: Tensor
    count: float
    """Of the measurements, less the degrees of freedom that they have already lost."""
    exact: Tensor
    values: Tensor
    """From which the step is taken."""
    spectra: Sequence[Tensor]
    """The deviations of the values about 0, over the amplitude, or 0 where there is no prior."""
    amplitudes: tuple[float, float]
    least_noise: float


@attrs.frozen(eq=False)
class Posterior:
    step: Tensor
    errors: Tensor
    """`(draws, values)`: what the truth might be, less the answer."""
    noise: float


@attrs.frozen(eq=False)
class _Spectrum:
    """The step centre + modes · c leaves a squared misfit of Σ (gains · c + shares)² + rest."""

    centre: Tensor
    modes: Tensor
    gains: Tensor
    shares: Tensor
    rest: Tensor
    penalty: Tensor


def posterior(given: Regression) -> Posterior:
    exact = _triangle(given.exact / given.exact[:, :-1].norm(dim=1, keepdim=True))
    exact = exact / max(len(given.exact), 1) ** 0.5
    is_level = (given.spectra[0] == 0) & (exact[:, :-1].norm(dim=0) > _EXACT)
    loose = (given.spectra[0] == 0) & ~is_level
    holds = (given.slopes[:, loose].norm(dim=0) / given.misfits.norm()).clamp(1 / _WIDEST, 1)
    flats, ridge = (
        len(holds),
        torch.eye(len(loose) + 1).to(exact)[:-1][loose] * holds[:, None] / _WIDE,
    )
    order = torch.cat([loose.nonzero()[:, 0], (~loose).nonzero()[:, 0], torch.tensor([len(loose)])])
    rows = torch.cat([torch.column_stack([given.slopes, given.misfits]), ridge])
    triangle = _triangle(rows[:, order])
    head, tail = triangle[:flats], triangle[flats:, flats:]
    spectra = [
        _diagonalised(tail, exact[:, order[flats:]], given.values[~loose], deviations[~loose])
        for deviations in (each.where(~is_level, _LEVEL) for each in given.spectra)
    ]
    scores, noises = (
        torch.stack(each) for each in zip(*(_scores(s, given, flats) for s in spectra))
    )
    odds = scores.flatten().softmax(0).view_as(scores)
    means = [_means(spectrum) for spectrum in spectra]
    step = odds.flatten() @ torch.cat(means)
    # Evenly through the odds, in an order in which any few first draws are spread too.
    marks = (0.5 + torch.arange(_DRAWS) * (math.sqrt(5) - 1) / 2) % 1
    picks = torch.searchsorted(odds.flatten().cumsum(0), marks.double()).clamp(max=odds.numel() - 1)
    generator, errors = torch.Generator().manual_seed(0), []
    for which, ratio in (divmod(pick, len(_AMPLITUDES)) for pick in picks.tolist()):
        spectrum, noise = spectra[which], noises[which, ratio]
        deviations = noise * (spectrum.gains**2 + _AMPLITUDES[ratio] ** -2).rsqrt()
        signs = 2.0 * torch.randint(2, (len(deviations) + flats,), generator=generator) - 1
        inner = means[which][ratio] - step + spectrum.modes @ (deviations * signs[flats:])
        errors.append(_completed(head, inner, noise * signs[:flats]))
    back = order[:-1].argsort()
    whole = _completed(head, step, head[:, -1])
    return Posterior(whole[back], torch.stack(errors)[:, back], float((odds * noises).sum()))


def _triangle(rows: Tensor) -> Tensor:
    triangle: Tensor = torch.linalg.qr(rows, mode="r").R
    return triangle


def _completed(head: Tensor, step: Tensor, misfits: Tensor) -> Tensor:
    """With the numbers that have no prior before it, which follow it."""
    right = -(head[:, len(head) : -1] @ step + misfits)[:, None]
    numbers = torch.linalg.solve_triangular(head[:, : len(head)], right, upper=True)
    return torch.cat([numbers[:, 0], step])


def _diagonalised(rows: Tensor, exact: Tensor, values: Tensor, deviations: Tensor) -> _Spectrum:
    """The rows with no noise shape the prior, and are no evidence for it: a field that is given as
    constant on the walls need not be so inside."""
    left, sizes, right = torch.linalg.svd(exact[:, :-1] * deviations, full_matrices=False)
    targets, damped = exact[:, :-1] @ values - exact[:, -1], sizes**2 + _EXACT**2
    centre = deviations * (right.T @ (sizes / damped * (targets @ left))) - values
    roots = (
        deviations.diag() - (deviations[:, None] * right.T * (1 - _EXACT * damped.rsqrt())) @ right
    )
    images, misfits = rows[:, :-1] @ roots, rows[:, :-1] @ centre + rows[:, -1]
    left, gains, right = torch.linalg.svd(images, full_matrices=False)
    shares = misfits @ left
    missed = (exact[:, :-1] @ centre + exact[:, -1]) / targets.norm().clamp(min=1)
    penalty = (missed / _MISSED).square().sum() / 2
    rest = (misfits - left @ shares).square().sum()
    return _Spectrum(centre, roots @ right.T, gains, shares, rest, penalty)


def _scores(spectrum: _Spectrum, given: Regression, flats: int) -> tuple[Tensor, Tensor]:
    """For each amplitude: the logarithm of its evidence, and the noise that goes with it."""
    spreads = 1 + (_AMPLITUDES[:, None] * spectrum.gains) ** 2
    squares, count = (spectrum.shares**2 / spreads).sum(1) + spectrum.rest, given.count - flats
    noises = (squares / max(count, 1.0)).sqrt().clamp(min=given.least_noise)
    scores = -(squares / noises**2 + spreads.log().sum(1)) / 2 - max(count, 1.0) * noises.log()
    least, most = given.amplitudes
    amplitudes = _AMPLITUDES * noises
    beyond = (amplitudes / amplitudes.clamp(least, most)).log()
    return scores - spectrum.penalty - 2 * beyond**2, noises


def _means(spectrum: _Spectrum) -> Tensor:
    """`(amplitudes, values)`"""
    filters = spectrum.gains / (spectrum.gains**2 + _AMPLITUDES[:, None] ** -2)
    return spectrum.centre - (filters * spectrum.shares) @ spectrum.modes.T
