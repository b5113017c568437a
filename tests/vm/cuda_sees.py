#!/usr/bin/python3 -S
"""Runs inside the VM: prints the UUID of each card that CUDA sees, without its dashes."""

import ctypes

cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
cuda.cuInit(0)
cuda.cuDeviceGetCount(ctypes.byref(count))
for number in range(count.value):
    uuid = ctypes.create_string_buffer(16)
    cuda.cuDeviceGetUuid_v2(uuid, number)
    print("sees", uuid.raw.hex())
