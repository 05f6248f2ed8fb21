from tests.support.published import new_peer, quiet_site, versions  # noqa: F401
