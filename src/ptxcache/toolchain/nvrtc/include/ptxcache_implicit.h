// What nvcc lets a source use without including it.
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdlib>
