from tests.kernels.backends import device, fast_device, kernel_device  # noqa: F401
