import pytest

from hepacs.errors import InputError
from hepacs.settings import load_settings


def load(tmp_path, text):
    (tmp_path / "hepacs.toml").write_text(text, encoding="utf-8")
    return load_settings(tmp_path / "hepacs.toml")


def test_the_defaults_expose_and_trust_nothing(tmp_path):
    settings = load(tmp_path, "")
    assert (settings.listener.host, settings.peers) == ("127.0.0.1", [])
    peer = load(tmp_path, '[[peers]]\nae_title = "PACS"\nhost = "pacs"').peers[0]
    assert not (peer.arterial_only or peer.trusted_for_corrections)


def test_the_environment_goes_over_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPACS_LISTENER__PORT", "2000")
    listener = load(tmp_path, '[listener]\nport = 1000\nae_title = "LIVER"').listener
    assert (listener.port, listener.ae_title) == (2000, "LIVER")


def test_a_relative_path_starts_at_the_file(tmp_path):
    assert load(tmp_path, '\ufeffdata_dir = "data"').data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('datadir = "x"', "datadir: there is no such setting. Did you mean data_dir?"),
        ("[listener]\nprot = 1", "listener.prot: there is no such setting. Did you mean port?"),
        ('[[peers]]\nae_title = "A"\nhost = "h"\narterialonly = true', "Did you mean arterial_only?"),
        ("[listener]\nport = 70000", "listener.port: Input should be less than or equal to 65535"),
        ('[listener]\nae_title = "FAR_TOO_LONG_FOR_DICOM"', "listener.ae_title"),
        ('peers = [{ae_title = "A", host = "h"}, {ae_title = "A", host = "i"}]', "same ae_title"),
        ("port = ", "cannot be read"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, text)
    assert message in str(error.value)


def test_a_secret_is_never_shown(tmp_path):
    with pytest.raises(InputError) as error:
        load(tmp_path, 'databse_url = "postgresql://u:hunter2@h/d"')
    shown = str(error.value) + repr(load(tmp_path, 'database_url = "postgresql://u:hunter2@h/d"'))
    assert "hunter2" not in shown
