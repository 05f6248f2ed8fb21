from hepacs.domain.result import Diameter, Lesion, Result
from hepacs.store.results import fingerprint_of, says_the_same

MASK = bytes([0, 1, 2])


def result(volume_ml=12.5, **newer):
    line = Diameter(slice_index=0, start=(0, 0), end=(3, 4))
    lesion = Lesion(number=1, volume_ml=volume_ml, long_axis_mm=5, long_axis=line, **newer)
    return Result(status="done", lesions=[lesion], liver_provenance=lesion.provenance)


def test_a_field_that_a_stored_result_lacks_never_makes_news():
    stored = result().model_dump(mode="json")
    del stored["liver_provenance"], stored["lesions"][0]["provenance"]
    fingerprint = fingerprint_of(result(), MASK, stored)
    filled = result(provenance="automatic")
    assert fingerprint_of(filled, MASK, stored) == fingerprint
    assert says_the_same(stored, fingerprint, filled, MASK)
    assert says_the_same(stored, fingerprint, result(12.5 + 1e-13), MASK)
    assert not says_the_same(stored, fingerprint, result(12.6), MASK)
    assert not says_the_same(stored, fingerprint, filled, bytes([0, 2, 1]))
    assert not says_the_same(stored, fingerprint, Result(status="done"), MASK)


def test_a_field_that_it_has_does():
    stored = (first := result(provenance="automatic")).model_dump(mode="json")
    assert not says_the_same(stored, fingerprint_of(first, MASK), result(provenance="accepted"), MASK)
