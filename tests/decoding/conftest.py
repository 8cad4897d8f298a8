from tests.kernels.backends import device  # noqa: F401
