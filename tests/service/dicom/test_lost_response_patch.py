from contextlib import closing

from pynetdicom.dimse_primitives import C_ECHO

from hepacs_service.demo.pacs import StandInPacs
from hepacs_service.dicom.association import associated
from tests.support.servers import wait_for
from tests.support.site import Site


def test_a_reactor_that_has_slipped_past_its_pause_leaves_the_answer_to_the_asker(tmp_path):
    with closing(StandInPacs()) as pacs:
        settings = Site(tmp_path, pacs.port).settings
        with associated(settings, settings.peers[0], []) as association:
            association._reactor_checkpoint.clear()  # as every request does
            wait_for(lambda: association._reactor_checkpoint._cond._waiters, "the reactor to pause")
            association.dimse.msg_queue.put((1, answer := C_ECHO()))
            assert association.dimse.get_msg(block=False) == (None, None)
            assert association.dimse.get_msg(block=True) == (1, answer)
            association._reactor_checkpoint.set()
            assert association.send_c_echo().Status == 0
