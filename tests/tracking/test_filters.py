"""The filters' closed forms against plain linear algebra and finite differences."""

import numpy as np
import pytest
from scipy.linalg import expm

from birdsight.measurement import WALKING_SPREAD_M_S, kernel
from birdsight.tracking.heading import mode_deg
from birdsight.tracking.kalman import PROCESS_NOISE_M2_S3, STATE, STATURE, VX, VY, X, Y, kalman_update, predict


@kernel
def predict_and_update(states, duration_s, process_noise):
    """Predicts the first state into the second, and updates a copy of that, the third, with the fourth."""
    predict(states[0], duration_s, process_noise, states[1])
    states[2] = states[1]
    kalman_update(states[2], states[3], np.int64(5), states[4])


@kernel
def likeliest_deg(first, second):
    return mode_deg(first, second)


@pytest.mark.parametrize("process_noise", PROCESS_NOISE_M2_S3)
@pytest.mark.parametrize("duration_s", [0.04, 0.5])
def test_the_kalman_filter_is_the_textbooks(process_noise, duration_s):
    rng, states, drift = np.random.default_rng(0), np.zeros(5, STATE), np.zeros((5, 5))
    roots = rng.normal(0, 0.1, (5, 5, 5))
    states["mean"], states["covariance"] = rng.normal(size=(5, 5)), roots @ roots.transpose(0, 2, 1)
    (mean, covariance), (measured, noise) = states[[0, 3]].tolist()
    noise_m2_s3 = process_noise + 0.02 * duration_s**2  # nobody keeps a course for long
    drift[[X, Y], [VX, VY]], drift[[VX, VY], [VX, VY]] = 1, -noise_m2_s3 / (2 * WALKING_SPREAD_M_S**2)
    diffusion = np.diag(noise_m2_s3 * (np.arange(5) > STATURE))
    van_loan = expm(duration_s * np.block([[-drift, diffusion], [np.zeros((5, 5)), drift.T]]))
    jacobian = van_loan[5:, 5:].T

    predict_and_update(states, duration_s, process_noise)
    assert states["mean"][1] == pytest.approx(jacobian @ mean, abs=2e-3)
    gained = jacobian @ van_loan[:5, 5:]
    assert states["covariance"][1] == pytest.approx(jacobian @ covariance @ jacobian.T + gained, abs=2e-3)
    mean, covariance = states[1]
    gain = covariance @ np.linalg.inv(covariance + noise)
    assert states["mean"][2] == pytest.approx(mean + gain @ (measured - mean))
    assert states["covariance"][2] == pytest.approx(covariance - gain @ covariance)


def test_newtons_step_finds_the_likeliest_heading():
    facing = np.exp(1j * np.radians(np.arange(-180, 180, 0.01)))
    for first, second in np.exp(2j * np.pi * np.random.default_rng(0).random((20, 2))) * (5, 1):
        best = facing[np.argmax((first / facing + second / facing**2).real)]
        assert np.exp(1j * np.radians(likeliest_deg(first, second))) == pytest.approx(best, abs=0.02)
