"""The arithmetic of intervals, on errors whose distribution is known."""

import json

import numpy as np
import pytest

from pipeline_cli.learning.scoring.intervals import Calibration, errors_needed


def prices(random, count):
    """Predictions over three orders of magnitude, and true values that are off by a share, and further up than down."""
    outputs = np.exp(random.uniform(3, 10, (count, 1)))
    return outputs * random.lognormal(0, 0.4, (count, 1)), outputs


def inside(targets, bounds):
    return (bounds[0] <= targets) & (targets <= bounds[1])


@pytest.mark.parametrize(("count", "level"), [(9, 0.8), (19, 0.9), (29, 0.9), (120, 0.8)])
def test_few_records_still_give_the_level_on_average(count, level):
    random, shares = np.random.default_rng(0), []
    for _ in range(400):
        (targets, outputs), calibration = prices(random, 200), Calibration.of(*prices(random, count))
        shares.append(inside(targets, calibration.bounds(level, outputs, None)).mean())
    assert level - 0.015 < np.mean(shares) < level + 0.02


def test_the_ends_are_the_errors_at_the_corrected_ranks():
    errors = np.random.default_rng(0).permutation(np.arange(-9.0, 30))[:, None]
    calibration = Calibration.of(errors, np.zeros_like(errors))
    # 39 errors leave 40 gaps, of which two at each end are outside.
    assert np.ravel(calibration.bounds(0.9, np.zeros((1, 1)), None)) == pytest.approx([-8, 28])
    assert [errors_needed(level) for level in (0.5, 0.8, 0.9, 0.95, 0.99)] == [3, 9, 19, 39, 199]


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_stored_intervals_follow_the_size_and_the_skew_of_errors(level):
    random = np.random.default_rng(0)
    stored = json.dumps(Calibration.of(*prices(random, 20_000)).to_json())
    targets, outputs = prices(random, 30_000)
    lower, upper = Calibration.from_json(json.loads(stored)).bounds(level, outputs, None)
    for part in (outputs > 300) & (outputs < 1000), outputs > 5000:
        assert inside(targets, (lower, upper))[part].mean() == pytest.approx(level, abs=0.04)
    assert (upper - outputs > outputs - lower).all() and lower.min() >= 0
    assert len(stored) < 10_000


def test_each_number_of_a_vector_has_its_own_errors():
    random, sizes = np.random.default_rng(0), np.array([0, 1, 1000])
    outputs = random.normal(size=(4000, 3))
    lower, upper = Calibration.of(outputs + random.normal(size=(4000, 3)) * sizes, outputs).bounds(0.9, outputs, None)
    assert np.median(upper - lower, 0) == pytest.approx(2 * 1.645 * sizes, rel=0.07)


def test_a_forecast_widens_with_its_step_and_its_scale():
    random = np.random.default_rng(0)

    def walks(count):
        scales = np.exp(random.uniform(0, 9, (count, 1)))
        return random.normal(size=(count, 12)).cumsum(1) * scales, np.zeros((count, 12)), scales

    targets, outputs, scales = walks(60)
    targets[:30, 8:], scales[0] = np.nan, 0
    calibration = Calibration.of_forecast(targets, outputs, scales)
    targets, outputs, scales = walks(4000)
    lower, upper = calibration.bounds(0.8, outputs, scales)
    assert inside(targets, (lower, upper)).mean(0) == pytest.approx(0.8, abs=0.09)
    # So few windows cannot show a skew.
    assert upper == pytest.approx(-lower, rel=0.03)
    assert Calibration.of_forecast(targets, outputs, 0 * scales) is None
