import subprocess
import sys
import uuid

from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import generate_uid

from hepacs.domain.identity import is_own_uid, new_uid


def test_our_uids_are_uuids_that_we_know_again():
    uid = new_uid()
    assert is_own_uid(uid)
    assert uuid.UUID(int=int(uid.removeprefix("2.25."))).version == 8
    assert not is_own_uid(generate_uid(None))


@given(st.text() | st.integers().map("2.25.{}".format))
def test_no_other_text_is_our_uid(text):
    assert not is_own_uid(text)


def test_the_listener_can_import_it_cheaply():
    code = "import sys, hepacs.domain.identity; sys.exit(bool({'pydicom', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
