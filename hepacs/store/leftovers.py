"""Files that are to be deleted. They are listed in the transaction that forgets them, so a crash loses none."""

import datetime as dt

from sqlalchemy.orm import Mapped, mapped_column

from hepacs.store.base import Base, now


class Leftover(Base):
    __tablename__ = "leftovers"

    id: Mapped[int] = mapped_column(primary_key=True)
    pattern: Mapped[str]  # a glob under data_dir
    # A worker that is still running may write there again until then.
    watch_until: Mapped[dt.datetime] = mapped_column(default=now)
