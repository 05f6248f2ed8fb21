"""Images that wait together share a commit, and none is answered before it."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest

from hepacs_service.intake import inbox, open_series
from hepacs_service.intake.inbox import Inbox, OpenTransfer
from tests.support.servers import wait_for
from tests.support.site import Site, as_new_study
from tests.support.spool import stored

SENDERS = 4


def test_each_image_and_then_its_folder_are_flushed_before_its_row_exists(site, study, monkeypatch):
    flushes = []
    for module in (inbox, open_series):
        monkeypatch.setattr(module, "sync", lambda path: flushes.append((path, len(stored(site)))))
    site.send(study[:3])
    files = [site.settings.data_dir / path for _, path in stored(site)]
    assert flushes == [(path, rows) for rows, file in enumerate(files) for path in (file, file.parent)]


@pytest.mark.parametrize("fails", [False, True])
def test_those_who_wait_share_one_commit_and_its_fate(tmp_path, study, database_url, monkeypatch, fails):
    site = Site(tmp_path, database_url=database_url)
    box, seconds = Inbox(site.settings, site.database), []
    for number in range(SENDERS):
        transfer = OpenTransfer(site.settings.peers[0])
        first, second = as_new_study([pydicom.dcmread(path) for path in study[:2]], f"P{number}")
        first.save_as(tmp_path / f"{number}a.dcm")
        second.save_as(tmp_path / f"{number}b.dcm")
        box.admit(tmp_path / f"{number}a.dcm", transfer)
        seconds.append((tmp_path / f"{number}b.dcm", transfer))
    flushes, disk_is_back = [], threading.Event()

    def slow_flush(folder):
        flushes.append(folder)
        disk_is_back.wait()
        if fails and len(flushes) > 1:
            raise OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(open_series, "sync", slow_flush)
    with ThreadPoolExecutor(SENDERS) as senders:
        try:
            answers = [senders.submit(box.admit, *seconds[0])]
            wait_for(lambda: flushes, "the first to begin its commit")
            answers += [senders.submit(box.admit, *each) for each in seconds[1:]]
            wait_for(lambda: len(box._followers._waiting) == SENDERS - 1, "the others to wait")
            assert not any(answer.done() for answer in answers) and len(stored(site)) == SENDERS
        finally:
            disk_is_back.set()
    assert len(flushes) == 2
    assert [bool(answer.exception()) for answer in answers] == [False] + [fails] * (SENDERS - 1)
    assert len(stored(site)) == (SENDERS + 1 if fails else 2 * SENDERS)
