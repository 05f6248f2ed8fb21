from tests.support.site import new_site, site, study  # noqa: F401
