"""A ctypes whose libraries are all a CUDA 12.4 driver that follows gpus.json. It notes where kernels run."""

import json
import os
import sysconfig
from pathlib import Path

__path__ = [str(Path(sysconfig.get_path("stdlib"), "ctypes"))]
exec(Path(__path__[0], "__init__.py").read_text())
_FOLDER = Path(os.environ["TEST_SERVER"])
_GPUS = json.loads((_FOLDER / "gpus.json").read_text())
GPU = next((gpu for gpu in _GPUS if gpu["uuid"] == os.environ.get("CUDA_VISIBLE_DEVICES")), _GPUS[0])


class CDLL:
    def __init__(self, name):
        pass

    def __getattr__(self, function):
        def call(*arguments):
            if function == "cuDriverGetVersion":
                arguments[0]._obj.value = 12040
            if function == "cuDevicePrimaryCtxRetain":
                (_FOLDER / f"used-{GPU['index']}").touch()
            if function == "cuMemcpyDtoH_v2":
                arguments[0][:] = [GPU["kernel_gives"]] * len(arguments[0])
            return GPU["cuda_error"] if function == "cuInit" else 0

        return call
