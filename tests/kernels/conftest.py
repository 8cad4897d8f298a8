from tests.kernels.backends import fast_device, kernel_device  # noqa: F401
