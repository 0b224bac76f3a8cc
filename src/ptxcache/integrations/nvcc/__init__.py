"""`ptxcache nvcc`: a stand-in for nvcc whose compiles are cached."""
