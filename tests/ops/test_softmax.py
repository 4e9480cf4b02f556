import numpy as np

import opforge as of

INF, NAN = np.inf, np.nan


def test_only_rows_without_a_finite_maximum_become_nan():
    logits = np.float32([[INF, 1], [-INF, -INF], [NAN, 1], [-INF, 1], [3e38, -3e38]])
    undefined = [[NAN, NAN]] * 3
    np.testing.assert_array_equal(of.ops.softmax(logits), [*undefined, [0, 1], [1, 0]])
    np.testing.assert_array_equal(of.ops.log_softmax(logits), [*undefined, [-INF, 0], [0, -INF]])
