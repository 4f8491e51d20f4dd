from kernel_fixtures import kernel, make, model  # noqa: F401
