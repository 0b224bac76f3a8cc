"""Uses every kernel once."""

import cupy
import numpy as np

from . import smooth

for dtype in (np.float32, np.float64):
    print(smooth(cupy.asarray(np.array([0, 3, 6, 0], dtype))).get())
