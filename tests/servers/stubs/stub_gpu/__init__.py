"""A GPU for vLLM that computes nothing. All else in the server is real."""


def platform_name():
    return "stub_gpu.platform.StubPlatform"
