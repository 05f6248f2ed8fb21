from tests.support.published import quiet_site, versions  # noqa: F401
