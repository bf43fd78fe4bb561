"""What vLLM asks about a device before it starts. With 80 GiB, it takes an H100's defaults."""

from vllm.platforms.interface import Platform, PlatformEnum


class StubPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def get_device_name(cls, device_id=0):
        return "stub"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 * 2**30

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.distributed_executor_backend = "stub_gpu.executor.StubExecutor"
