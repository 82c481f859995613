"""A PyTorch that follows gpus.json. Its products take no real time: they move the clock that times them."""

import time
from ctypes import GPU
from types import SimpleNamespace

__version__, float16, float32 = "2.6.0", "fp16", "fp32"
version = SimpleNamespace(cuda=GPU["torch_cuda"])
_C = SimpleNamespace(_cuda_getArchFlags=lambda: GPU["torch_architectures"])
cuda = SimpleNamespace(get_device_capability=lambda: (7, 5), synchronize=lambda: None)
_clock = SimpleNamespace(now=0.0)
time.perf_counter = lambda: _clock.now


class Square:
    def __init__(self, side, value):
        self.side, self.value = side, value

    def __add__(self, other):
        return Square(self.side, self.value + other.value)

    def __matmul__(self, other):
        return Square(self.side, self.value * other.value * self.side)

    def sum(self):
        return SimpleNamespace(item=lambda: self.value * self.side**2)


def ones(side, _, **options):
    if GPU["torch_error"]:
        raise RuntimeError(GPU["torch_error"])
    return Square(side, 1)


randn = ones


def matmul(left, right, out):
    _clock.now += 2 * left.side**3 / (GPU["tflops"] * 1e12)
