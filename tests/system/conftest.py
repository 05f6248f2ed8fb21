from tests.support.site import study  # noqa: F401
