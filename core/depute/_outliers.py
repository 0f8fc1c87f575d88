"""Tells a few huge values, such as a mask of -1e9, from the rest. It needs no PyTorch."""

import itertools
import math
from typing import Any

import numpy as np

# An outlier is at least 2**7, and is separated from the other values by at least 3 octaves (ranges
# from 2**n to 2**(n+1)) that hold no value.
_OUTLIER_OCTAVE, _GAP_OCTAVES = 7, 3


def outlier_threshold(magnitudes: Any) -> float:
    """The magnitude at and above which values are outliers, or infinity if there are none.

    `magnitudes` is an array or a tensor of finite absolute values.
    """
    if 0 in magnitudes.shape or magnitudes.max() < 2.0**_OUTLIER_OCTAVE:
        return math.inf
    octaves = np.frexp(np.maximum(np.asarray(magnitudes), 1))[1].ravel() - 1
    for below, above in itertools.pairwise(np.bincount(octaves).nonzero()[0].tolist()):
        if above >= _OUTLIER_OCTAVE and above - below > _GAP_OCTAVES:
            return 2.0**above
    return math.inf
