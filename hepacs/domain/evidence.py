"""How far a figure may be trusted."""

from enum import StrEnum


class Evidence(StrEnum):
    """What a model or rule rests on, strongest first."""

    SITE = "site"
    PUBLISHED = "published"
    PUBLIC_DATA = "public-data"
    UNVALIDATED = "unvalidated"
    SIMULATED = "simulated"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Evidence.SITE: "trained and evaluated on this site's patients",
    Evidence.PUBLISHED: "a published rule, on inputs from a person or a lab",
    Evidence.PUBLIC_DATA: "trained on public data, not validated at this site",
    Evidence.UNVALIDATED: "not measured on this kind of input; provisional until a reader confirms",
    Evidence.SIMULATED: "trained on generated outcomes, never for patients",
}


def weakest(*levels: Evidence) -> Evidence:
    """The evidence of a figure that rests on all of `levels`."""
    return max(levels, key=list(Evidence).index)
