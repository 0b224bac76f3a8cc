"""The launcher: a stand-in for nvcc or g++ whose compiles are cached."""
