// TVM checks that this file exists before it calls NVRTC. No compiler ever reads it.
