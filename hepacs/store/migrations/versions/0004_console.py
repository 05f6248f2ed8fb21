"""Users, the audit log, workers' heartbeats, indexes for search, and the views for other programs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "audit_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit_events")),
    )
    op.create_index(op.f("ix_audit_events_actor"), "audit_events", ["actor"], unique=False)
    op.create_index(op.f("ix_audit_events_at"), "audit_events", ["at"], unique=False)
    op.create_table(
        "heartbeats",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("queues", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_heartbeats")),
    )
    op.create_table(
        "users",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("full_name", sa.Text(), nullable=False),
        sa.Column(
            "role",
            sa.Enum("viewer", "clinician", "admin", name="userrole", native_enum=False, length=32),
            nullable=False,
        ),
        sa.Column("password_hash", sa.Text(), nullable=True),
        sa.Column("oidc_subject", sa.Text(), nullable=True),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("signed_in_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_users")),
        sa.UniqueConstraint("name", name=op.f("uq_users_name")),
        sa.UniqueConstraint("oidc_subject", name=op.f("uq_users_oidc_subject")),
    )
    op.create_table(
        "audited_jobs",
        sa.Column("event_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("job_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(
            ["event_id"], ["audit_events.id"], name=op.f("fk_audited_jobs_event_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("event_id", "job_id", name=op.f("pk_audited_jobs")),
    )
    op.create_index(op.f("ix_audited_jobs_job_id"), "audited_jobs", ["job_id"], unique=False)
    op.create_table(
        "credentials",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("user_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "kind",
            sa.Enum("session", "token", "link", name="kind", native_enum=False, length=32),
            nullable=False,
        ),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column(
            "role",
            sa.Enum("viewer", "clinician", "admin", name="userrole", native_enum=False, length=32),
            nullable=True,
        ),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name=op.f("fk_credentials_user_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_credentials")),
        sa.UniqueConstraint("digest", name=op.f("uq_credentials_digest")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_credentials_user_id"), "credentials", ["user_id"], unique=False)
    op.create_index(op.f("ix_jobs_status_created_at"), "jobs", ["status", "created_at"], unique=False)
    op.create_index(
        "ix_results_unsigned",
        "results",
        ["job_id"],
        unique=False,
        sqlite_where=sa.text(
            "is_current AND signed_at IS NULL AND retracted_at IS NULL AND results.status = 'done'"
        ),
        postgresql_where=sa.text(
            "is_current AND signed_at IS NULL AND retracted_at IS NULL AND results.status = 'done'"
        ),
    )
    op.create_index(op.f("ix_studies_sender"), "studies", ["sender"], unique=False)
    postgresql = op.get_bind().dialect.name == "postgresql"
    _index_for_search(postgresql)
    _create_views(postgresql)


def _index_for_search(postgresql: bool) -> None:
    """In the order of code points, where all texts with one beginning lie together."""
    for column in ("patient_id", "accession_number", "patient_name"):
        key = f"lower(replace({column}, '^', ' '))" + (' COLLATE "C"' if postgresql else "")
        op.execute(f"CREATE INDEX search_studies_{column} ON studies (({key}))")


def _create_views(postgresql: bool) -> None:
    # PostgreSQL reads no field of a document that has a NUL anywhere, as a description may.
    document = r"replace(document::text, '\u0000', '\u0020')::json" if postgresql else "document"

    def fields(source: str, **paths: str) -> str:
        """Each path is keys with dots between, then a space and a type."""
        columns = []
        for name, typed in paths.items():
            path, _, kind = typed.partition(" ")
            if postgresql:
                columns.append(f"({source} #>> '{{{path.replace('.', ',')}}}')::{kind} AS {name}")
            else:
                columns.append(f"json_extract({source}, '$.{path}') AS {name}")
        return ", ".join(columns)

    def each_of(key: str, **paths: str) -> str:
        items = (
            f"json_array_elements({document} -> '{key}')" if postgresql else f"json_each(document, '$.{key}')"
        )
        return (
            f"SELECT results.id AS result_id, job_id, is_current, {fields('item.value', **paths)} "
            f"FROM results, {items} AS item"
        )

    figures = fields(
        document,
        series_instance_uid="source.series_instance_uid text",
        modality="source.modality text",
        scanner="source.scanner text",
        mask_source="mask_source text",
        mask_evidence="mask_evidence text",
        liver_volume_ml="liver_volume_ml float8",
        tumour_free_volume_ml="tumour_free_volume_ml float8",
        hcc_recorded="hcc_recorded boolean",
        recommendation="recommendation.choice text",
        recommendation_evidence="recommendation.evidence text",
    )
    views = {
        "v1_jobs": """
            SELECT jobs.id AS job_id, status, reason, sender, patient_id, issuer, patient_name,
                accession_number, study_instance_uid, date AS study_date,
                created_at AS received_at, updated_at
            FROM jobs JOIN studies ON studies.id = jobs.study_id""",
        "v1_results": f"""
            SELECT id AS result_id, job_id, is_current, version, status, created_at, signed_by, signed_at,
                retracted_at, {figures}
            FROM results""",
        "v1_lesions": each_of(
            "lesions",
            number="number integer",
            volume_ml="volume_ml float8",
            long_axis_mm="long_axis_mm float8",
            doubtful="doubtful boolean",
            is_index="is_index boolean",
        ),
        "v1_survival": each_of(
            "survival",
            endpoint="endpoint text",
            months="months integer",
            operation="operation text",
            probability="probability float8",
            lower="lower float8",
            upper="upper float8",
            evidence="evidence text",
        ),
        "v1_deliveries": """
            SELECT result_id, job_id, destination, file, retracts, deliveries.status, attempts, sent_at, error
            FROM deliveries JOIN results ON results.id = deliveries.result_id""",
    }
    for name, query in views.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
