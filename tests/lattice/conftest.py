from tests.kernels.backends import device, fast_device  # noqa: F401
