"""Findings belong to a study and a lesion, merges can be undone, and unread codes are listed."""

import datetime as dt

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("patients", sa.Column("merged_via", _INTEGER))
    with op.batch_alter_table("observations") as table:
        table.add_column(sa.Column("sent_for", _INTEGER))
        table.add_column(sa.Column("study", _INTEGER))
        table.add_column(sa.Column("lesion", sa.Text()))
        table.add_column(sa.Column("placer", sa.Text(), server_default="", nullable=False))
        table.create_foreign_key("fk_observations_study", "studies", ["study"], ["id"], ondelete="CASCADE")
        table.create_index("ix_observations_study", ["study"])
    key = ("source", "code", "name", "specimen", "reason")
    op.create_table(
        "unread_codes",
        *(sa.Column(name, sa.Text(), nullable=False) for name in key),
        sa.Column("times", _INTEGER, nullable=False),
        sa.Column("last_seen_at", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint(*key, name="pk_unread_codes"),
    )
    survivors = "SELECT merged_into FROM patients WHERE merged_into IS NOT NULL"
    op.execute(f"UPDATE observations SET sent_for = patient WHERE patient NOT IN ({survivors})")
    _give_findings_their_studies(op.get_bind())


def _give_findings_their_studies(connection: sa.Connection) -> None:
    """They were keyed by the scan's day. One whose study is gone, or cannot be told, then holds for none."""
    findings = sa.text("SELECT id, patient, taken, received_at FROM observations WHERE of_scan")
    studies = sa.text(
        "SELECT DISTINCT studies.id, jobs.id AS job, studies.date, studies.sender, jobs.created_at "
        "FROM studies JOIN jobs ON jobs.study_id = studies.id "
        "JOIN patients ON patients.patient_id = studies.patient_id "
        "WHERE :patient IN (patients.id, patients.merged_into)"
    ).columns(date=sa.Date(), created_at=_MOMENT)
    # The audit log was written in the same transaction, and outlives an erased job.
    edited = sa.text(
        "SELECT job_id FROM audited_jobs JOIN audit_events ON audit_events.id = event_id "
        "WHERE action = 'change case' AND at BETWEEN :start AND :end ORDER BY at LIMIT 1"
    ).bindparams(sa.bindparam("start", type_=_MOMENT), sa.bindparam("end", type_=_MOMENT))
    for finding in connection.execute(findings.columns(taken=sa.DateTime(), received_at=_MOMENT)).all():
        typed_at, own = finding.received_at, connection.execute(studies, {"patient": finding.patient}).all()
        if job := connection.scalar(edited, {"start": typed_at, "end": typed_at + dt.timedelta(seconds=10)}):
            own = [each for each in own if each.job == job]
        else:
            # Only with an upload were findings typed before their study was there.
            own = [
                each for each in own if each.created_at <= typed_at or each.sender == "uploaded in console"
            ]
            own = [each for each in own if each.date == finding.taken.date()]
        if len(own) == 1:
            update = sa.text("UPDATE observations SET study = :study WHERE id = :id")
            connection.execute(update, {"study": own[0].id, "id": finding.id})
