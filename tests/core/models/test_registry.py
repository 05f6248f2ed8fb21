import pytest

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence, weakest
from hepacs.models.bundle import Bundle, Manifest
from hepacs.models.registry import Registry


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "models")


@pytest.fixture
def bundle(tmp_path):
    def make(name, version, content=b"weights"):
        folder = tmp_path / f"trained-{version}-{len(content)}" / name
        folder.mkdir(parents=True)
        (folder / "model.bin").write_bytes(content)
        about = {"description": "", "evidence": Evidence.SITE, "licence": "", "training_data": []}
        return Bundle.seal(folder, Manifest(family="test", name=name, version=version, **about))

    return make


def in_use(registry):
    return sorted(each.label for each in registry.active("test"))


def test_a_rollback_undoes_the_last_activation_whole(registry, bundle):
    registry.activate([bundle("a", "1")])
    registry.activate([*registry.resolve(str(bundle("a", "2").folder)), bundle("b", "2")])
    assert in_use(registry) == ["a@2", "b@2"]
    assert registry.roll_back([]) == ["a", "b"]
    assert in_use(registry) == ["a@1"]
    registry.activate([registry.find("b@2")])
    registry.roll_back(["a"])
    assert in_use(registry) == ["b@2"]


def test_activating_a_sound_copy_mends_a_damaged_one(registry, bundle):
    registry.activate([sound := bundle("a", "1")])
    (registry.find("a").folder / "model.bin").write_bytes(b"rotten")
    registry.activate([sound])
    assert registry.find("a").read("model.bin") == b"weights"


def test_a_data_folder_that_an_activation_creates_is_closed_to_other_users(tmp_path, bundle):
    Registry(tmp_path / "data" / "models").activate([bundle("a", "1")])
    assert (tmp_path / "data").stat().st_mode & 0o007 == 0


def test_a_site_s_bundle_hides_the_shipped_one_until_it_is_rolled_back(registry, bundle):
    shipped = registry.find("segmenter")
    registry.activate([bundle("segmenter", "local")])
    assert registry.find("segmenter").label == "segmenter@local" and shipped not in registry.active()
    registry.roll_back(["segmenter"])
    assert registry.find("segmenter") is shipped


def test_activating_a_shipped_bundle_does_not_make_it_the_site_s_own(registry):
    before = registry.active()
    registry.activate([before[-1]])
    assert registry.active() == before and len(registry.known()) == len(before)


def test_a_rollback_takes_a_bundle_out_of_use_however_often_it_was_activated(registry, bundle):
    first, again, other = bundle("a", "1"), bundle("a", "2"), bundle("b", "1")
    for each in (first, again, other, again):
        registry.activate([each])
    registry.roll_back(["a"])
    assert in_use(registry) == ["a@1", "b@1"]


def test_one_damaged_bundle_stops_the_whole_activation(registry, bundle):
    damaged = bundle("b", "1")
    (damaged.folder / "model.bin").write_bytes(b"other weights")
    with pytest.raises(InputError, match="fails its checksum"):
        registry.activate([bundle("a", "1"), damaged])
    assert in_use(registry) == []


def test_a_version_never_changes_its_content(registry, bundle):
    registry.activate([bundle("a", "1")])
    with pytest.raises(InputError, match="new version"):
        registry.activate([bundle("a", "1", b"other weights")])


@pytest.mark.parametrize(
    ("old", "new"), [('"model.bin"', '"../model.bin"'), ('"name": "a"', '"name": "../a"')]
)
def test_a_manifest_cannot_point_outside_its_folder(bundle, old, new):
    manifest = bundle("a", "1").folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(InputError, match="not a model bundle"):
        Bundle.open(manifest.parent)


def test_a_figure_has_the_weakest_evidence_under_it():
    assert weakest(Evidence.SITE, Evidence.UNVALIDATED, Evidence.PUBLIC_DATA) is Evidence.UNVALIDATED
    assert weakest(Evidence.SIMULATED, Evidence.UNVALIDATED) is Evidence.SIMULATED
