import errno
import os
import socket
import subprocess
import tracemalloc
from io import BytesIO
from pathlib import Path

import pydicom
import pytest
from pydicom.uid import CTImageStorage
from pynetdicom import AE, build_context, evt
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.pdu_primitives import P_DATA

from hepacs_service.dicom import storage
from tests.support.servers import program, wait_for
from tests.support.spool import spooled, stored


def request(uid, message_id=1, data_set=b""):
    primitive, message = C_STORE(), C_STORE_RQ()
    primitive.MessageID, primitive.DataSet = message_id, BytesIO(data_set)
    primitive.AffectedSOPClassUID, primitive.AffectedSOPInstanceUID = CTImageStorage, uid
    message.primitive_to_message(primitive)
    return message


def fragments(image, context_id, size):
    message = request(image.SOPInstanceUID, data_set=encode(image, False, True))
    return [each.presentation_data_value_list[0] for each in message.encode_msg(context_id, size)]


def send_in_one_pdu(association, values):
    primitive = P_DATA()
    primitive.presentation_data_value_list.extend(values)
    association.dul.send_pdu(primitive)


@pytest.mark.parametrize("pdu", [4096, 16386, 131072])
def test_dcmtk_can_echo_and_store_whatever_the_last_fragment_is(site, study, pdu):
    address = ["-aet", "PACS", "-aec", "HEPACS", "127.0.0.1", str(site.port)]
    subprocess.run([program("echoscu"), *address], check=True)
    subprocess.run([program("storescu"), "--max-send-pdu", str(pdu), *address, study[0]], check=True)
    assert pydicom.dcmread(spooled(site)[0]).PixelData == pydicom.dcmread(study[0]).PixelData


def test_requests_in_small_fragments_that_do_not_wait_for_their_responses_are_all_stored(site, study):
    images = [pydicom.dcmread(path) for path in study[:3]]
    association = site.associate(images)
    for image in images:
        send_in_one_pdu(association, fragments(image, 1, 64))
    wait_for(lambda: len(stored(site)) == 3, "all images")
    association.release()
    assert [pydicom.dcmread(site.settings.data_dir / path) for _, path in stored(site)] == images


@pytest.mark.parametrize("largest_pdu", [0, 64])
def test_the_answer_fits_the_sender_s_pdus(site, study, largest_pdu):
    image, sizes = pydicom.dcmread(study[0]), []
    association = AE("PACS").associate(
        "127.0.0.1", site.port, [build_context(CTImageStorage)], ae_title="HEPACS", max_pdu=largest_pdu
    )
    association.bind(evt.EVT_PDU_RECV, lambda event: sizes.append(event.pdu.pdu_length))
    assert association.send_c_store(image).Status == 0
    assert max(sizes) == largest_pdu if largest_pdu else len(sizes) == 1
    association.release()


def test_another_message_over_the_limit_ends_the_association(site, study, caplog, monkeypatch):
    monkeypatch.setattr(storage, "_LARGEST_OTHER_MESSAGE_MB", 0.01)
    association = site.associate([image := pydicom.dcmread(study[0])])
    send_in_one_pdu(association, fragments(image, 3, 4096)[1:-1])  # in the context of C-ECHO
    wait_for(lambda: association.is_aborted, "the abort")
    assert "over the limit" in caplog.text and not stored(site)


def test_an_object_whose_sender_breaks_off_leaves_nothing(site, study):
    association = site.associate([image := pydicom.dcmread(study[0])])
    send_in_one_pdu(association, fragments(image, 1, 4096)[:-1])
    association.abort()
    site.send(study[1:2])
    assert len(stored(site)) == len(list(site.settings.data_dir.rglob("*.dcm"))) == 1


def test_a_pdu_that_announces_too_much_is_not_waited_for(site):
    with socket.create_connection(("127.0.0.1", site.port), timeout=25) as connection:
        connection.sendall(b"\x01\0" + (2**26 + 1).to_bytes(4))
        assert connection.recv(1) == b""


def test_a_large_object_is_not_held_in_memory(site, study, tmp_path):
    image, size = pydicom.dcmread(study[0]), 2**25
    image.NumberOfFrames, image.PixelData = size // len(image.PixelData), bytes(size)
    image.save_as(large := tmp_path / "large.dcm")
    tracemalloc.start()
    address = ["-aet", "PACS", "-aec", "HEPACS", "127.0.0.1", str(site.port)]
    subprocess.run([program("storescu"), *address, large], check=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2 and pydicom.dcmread(spooled(site)[0]) == image


def test_a_disk_that_fills_up_while_receiving_is_never_success(site, study, monkeypatch):
    datasets, real_open = [pydicom.dcmread(path) for path in study[:2]], Path.open
    monkeypatch.setattr(Path, "open", lambda *_: real_open(Path("/dev/full"), "wb"))
    answer = site.send(datasets, status=0xA700)
    assert answer.ErrorComment == os.strerror(errno.ENOSPC)
    monkeypatch.undo()
    site.send(datasets)
    assert len(stored(site)) == 2


def test_an_object_over_the_limit_is_refused(new_site, study):
    site, dataset = new_site(listener={"max_object_mb": 1}), pydicom.dcmread(study[0])
    dataset.PixelData += bytes(2**20)
    assert "limit of 1 MB" in site.send([dataset], status=0xC000).ErrorComment
    assert not list(site.settings.data_dir.rglob("*.dcm"))
