import numpy as np
import pytest

from permlab.verdict import series

SERIES = np.random.default_rng(0).normal(size=(6, 40, 1)).cumsum(1).astype(np.float32)


@pytest.mark.parametrize("dilation", [1, 3])
def test_shares_against_a_plain_loop(dilation):
    thresholds = np.random.default_rng(1).normal(size=(84, 2)).astype(np.float32)
    found = series._shares_above(SERIES, series._KERNELS, dilation, thresholds, first_padded=0)
    for row, shares in zip(SERIES[..., 0], found.reshape(6, 84, 2), strict=True):
        for index, kernel in enumerate(series._KERNELS):
            dilated = np.zeros(8 * dilation + 1)
            dilated[::dilation] = kernel
            responses = np.correlate(row, dilated, "valid" if index % 2 else "same")
            assert shares[index] == pytest.approx([(responses > each).mean() for each in thresholds[index]])


def test_equal_rows_get_equal_features_though_their_responses_tie_with_thresholds():
    stairs = np.sort(np.random.default_rng(0).integers(7, size=(30, 65, 2)), axis=1) / 7
    first, *others = np.split(series._minirocket(np.tile(stairs, (9, 1, 1)), 30, 10), 9)
    assert all(np.array_equal(first, each) for each in others)


def test_shares_against_aeon():
    """aeon asks for older libraries than are tested here, so this runs only where it is installed."""
    rocket = pytest.importorskip("aeon.transformations.collection.convolution_based").MiniRocket(840, random_state=0)
    theirs = rocket.fit_transform(SERIES.transpose(0, 2, 1))
    *_, dilations, counts, biases = rocket.parameters
    assert [(each, mask.sum()) for each, mask in series._dilations(40, 10)] == [*zip(dilations, counts, strict=True)]
    ours = [
        series._shares_above(SERIES, series._KERNELS, dilation, thresholds.reshape(84, -1), index % 2)
        for index, (dilation, thresholds) in enumerate(
            zip(dilations, np.split(biases, 84 * counts.cumsum()[:-1]), strict=True)
        )
    ]
    assert np.hstack(ours) == pytest.approx(theirs, abs=1e-6)
