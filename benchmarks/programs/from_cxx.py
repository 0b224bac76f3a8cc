"""Calls whose kernels a library compiles from C++: `from_cxx.py NAME`. Prints the seconds after the imports."""

import hashlib
import json
import sys
import time

import numpy as np

UNARY = "erfcx i0e i1 ndtri log_ndtr entr digamma gammaln sinc bessel_j0 airy_ai spherical_bessel_j0"


def torch():
    import torch

    x = torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).cuda()
    whole, complex_ = (100 * x).long(), torch.complex(x, x)

    def call():
        results = [getattr(torch.special, name)(x) for name in UNARY.split()]
        results += [torch.special.zeta(x + 2, x + 1), torch.special.polygamma(2, x), torch.gcd(whole, whole + 6)]
        results += [torch.prod(x, 0), torch.prod(complex_, 0), torch.sigmoid(complex_)]
        return [result.cpu().numpy() for result in results]

    return call


def cuda_compute():
    import cupy
    from cuda import compute

    values, total = cupy.asarray(np.arange(1000, dtype=np.int32)), cupy.empty(1, np.int32)

    def call():
        start = np.zeros(1, np.int32)
        compute.reduce_into(d_in=values, d_out=total, num_items=values.size, op=compute.OpKind.PLUS, h_init=start)
        assert total.get()[0] == 499_500
        return [total.get()]

    return call


work = globals()[sys.argv[1]]()
started = time.perf_counter()
data = b"".join(result.tobytes() for result in work())
print(json.dumps({"seconds": time.perf_counter() - started, "results": hashlib.sha256(data).hexdigest()}))
