import errno
import os
import subprocess
from io import BytesIO
from pathlib import Path

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import (
    CTImageStorage,
    ExplicitVRLittleEndian,
)
from pynetdicom import AE, build_context, evt
from pynetdicom.dimse_messages import C_STORE_RQ, C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA

from hepacs.domain.identity import IMPLEMENTATION_CLASS_UID
from hepacs.imaging.dicom.encoding import file_opening
from hepacs_service.dicom.listener import storing
from tests.support.servers import program, wait_for
from tests.support.spool import spooled, stored

UIDS = st.from_regex(r"1(\.[1-9][0-9]{0,5}){1,8}", fullmatch=True)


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


@given(UIDS, st.integers(0, 2**16 - 1), st.sampled_from([0, 0xA700]), st.sampled_from(["", "odd", "even"]))
def test_the_answer_and_the_file_meta_are_what_pynetdicom_would_write(uid, message_id, status, comment):
    command, primitive, answer = request(uid, message_id).command_set, C_STORE(), C_STORE_RSP()
    primitive.MessageIDBeingRespondedTo, primitive.Status = message_id, status
    primitive.AffectedSOPClassUID, primitive.AffectedSOPInstanceUID = CTImageStorage, uid
    primitive.ErrorComment = comment or None
    answer.primitive_to_message(primitive)
    assert storing._response(command, storing.Answer(status, comment)) == encode(
        answer.command_set, True, True
    )
    meta = create_file_meta(
        sop_class_uid=CTImageStorage,
        sop_instance_uid=uid,
        transfer_syntax=ExplicitVRLittleEndian,
        implementation_uid=IMPLEMENTATION_CLASS_UID,
        implementation_version="HEPACS",
    )
    opening = file_opening(CTImageStorage, uid, ExplicitVRLittleEndian, "HEPACS")
    assert opening == bytes(128) + b"DICM" + encode_file_meta(meta)


@pytest.mark.parametrize("pdu", [4096, 16386, 131072])
def test_dcmtk_can_echo_and_store_whatever_the_last_fragment_is(site, study, pdu):
    address = ["-aet", "PACS", "-aec", "HEPACS", "127.0.0.1", str(site.port)]
    subprocess.run([program("echoscu"), *address], check=True)
    subprocess.run([program("storescu"), "--max-send-pdu", str(pdu), *address, study[0]], check=True)
    assert pydicom.dcmread(spooled(site)[0]).PixelData == pydicom.dcmread(study[0]).PixelData


def test_two_requests_in_small_fragments_of_one_pdu_are_both_stored(site, study):
    images = [pydicom.dcmread(path) for path in study[:2]]
    association = site.associate(images)
    send_in_one_pdu(association, [each for image in images for each in fragments(image, 1, 64)])
    wait_for(lambda: len(stored(site)) == 2, "both images")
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


@pytest.mark.parametrize("fault", ["not accepted", "in the middle of another", "over the limit"])
def test_a_sender_that_breaks_the_protocol_is_cut_off_and_leaves_nothing(
    site, study, caplog, monkeypatch, fault
):
    monkeypatch.setattr(storing, "_LARGEST_OTHER_MESSAGE_MB", 0.01)
    association = site.associate([image := pydicom.dcmread(study[0])])
    sound = fragments(image, 1, 4096)
    values = {
        "not accepted": fragments(image, 99, 4096)[:3],
        "in the middle of another": sound[:2] + sound,
        "over the limit": sound[1:-1],
    }
    send_in_one_pdu(association, values[fault])
    wait_for(lambda: association.is_aborted, "the abort")
    wait_for(lambda: not list(site.settings.data_dir.rglob("*.dcm")), "the half file to go")
    assert fault in caplog.text and not stored(site)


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
