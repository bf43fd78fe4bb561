"""Python imports this in each of SGLang's processes: it stands in for what needs a GPU."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from unittest.mock import MagicMock

ABSENT = ("sgl_kernel", "torchvision", "torchaudio", "IPython", "outlines", "datasets", "decord")
ATTENTION = "sglang.srt.layers.attention.torch_native_backend"


class Fake(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return MagicMock(name=name)


class Stubs:
    def find_spec(self, name, path, target=None):
        if name == ATTENTION:
            spec = PathFinder.find_spec(name, path)
            spec.loader.exec_module = _without_attention(spec.loader.exec_module)
            return spec
        is_absent = name.partition(".")[0] in ABSENT and not _is_for_transformers()
        if is_absent or name.endswith(".exact_gpu_image_preprocess"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return Fake(spec.name)

    def exec_module(self, module):
        pass


def _is_for_transformers():
    """It looks for optional packages, and would use a fake one."""
    frame = sys._getframe(2)
    while "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_globals["__name__"].startswith("transformers")


def _without_attention(execute):
    def patched(module):
        execute(module)
        backend = module.TorchNativeAttnBackend
        backend.forward_extend = backend.forward_decode = lambda self, query, *_, **__: query

    return patched


sys.meta_path.insert(0, Stubs())
