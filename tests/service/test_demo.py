import json

from tests.support.site import hepacs


def test_the_demo_shows_this_result_alone_and_keeps_away_from_a_real_site(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPACS_DATA_DIR", str(tmp_path / "real"))
    (out := tmp_path / "hepacs-demo").mkdir()
    for earlier in ("notice.dcm", "my notes.txt"):
        (out / earlier).touch()
    shown = hepacs("demo", "--once", cwd=tmp_path).stdout
    assert "If this lesion is HCC" in shown and "PACS received SEG" in shown
    assert "Doubtful" not in shown and "Mass 2" not in shown and "ectomy (V" in shown.partition("Images:")[0]
    assert json.loads((out / "result.json").read_bytes())["source"]["generated"]
    assert (out / "overlay.png").stat().st_size and not (tmp_path / "real").exists()
    assert not (out / "notice.dcm").exists() and (out / "my notes.txt").exists()
